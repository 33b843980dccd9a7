"""`FeatureSpec`, which defines what is counted, and `Terms`, the hashed terms of a batch of rows."""

from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from nbayes.native.strings import StringArray
from nbayes.schema.definition import WEIGHT_UNIT, Schema

# A term is stored with the index of its feature group: the words, the bigrams, or one column of a table.
WORD_GROUP = 0
BIGRAM_GROUP = 1
FIRST_COLUMN_GROUP = 2

UNIT_LENGTH = 1 << 16  # the L2 norm of a document under "unit" weighting, in fixed point
UNWEIGHTED = np.empty(0, np.uint32)


class MatrixSpec(msgspec.Struct, frozen=True):
    """A sparse matrix whose columns replace words. Each column is in the vocabulary, even if all zeros."""

    width: int
    unit: int  # the fixed-point count for a value of 1


class FeatureSpec(
    msgspec.Struct,
    frozen=True,
    rename={
        "symbols": "signs",
        "bigrams": "pairs",
        "numeric_encoding": "numbers",
        "casefold": "caseless",
        "split_digits": "digits",
        "char_ngrams": "pieces",
    },
):
    """Defines what is counted. Counts made under equal specs can be added and subtracted."""

    schema: Schema
    # A word's weight, respectively: its count; 1; or 1 + log(count), with the document scaled to unit length.
    weighting: Literal["counts", "presence", "unit"] = "counts"
    symbols: bool = False  # whether each of !?$£€% is a word
    bigrams: bool = False
    numeric_encoding: Literal["grid", "moments"] = "grid"
    casefold: bool = False  # whether categories that differ only in case or width are merged
    split_digits: bool = False  # whether adjacent letters and digits are separate words
    by_column: bool = False  # whether each text column is a separate bag of words
    matrix: MatrixSpec | None = None
    char_ngrams: bool = False  # Tuning counts these in its sample, so no job counts them.

    @property
    def weight_unit(self) -> int:
        """The fixed-point multiplier for a row weight of 1: lower if term weights are fixed-point too."""
        if not self.schema.weight:
            return 1
        return WEIGHT_UNIT >> 4 if self.weighting == "unit" else WEIGHT_UNIT

    def scale_weights(self, weights: np.ndarray) -> np.ndarray:
        """Return the positive row `weights`, converted from WEIGHT_UNIT to `weight_unit`."""
        return np.maximum(1, weights // (WEIGHT_UNIT // self.weight_unit))

    @property
    def count_unit(self) -> int:
        """The fixed-point count for one occurrence of a term, under the textbook methods."""
        return self.weight_unit * (self.matrix.unit if self.matrix and self.weighting == "counts" else 1)

    @property
    def first_numeric_group(self) -> int:
        """The group of the first numeric column."""
        return FIRST_COLUMN_GROUP + len(self.schema.categorical)

    @property
    def columns(self) -> tuple[str, ...]:
        """The table's columns, in the order of their groups."""
        return self.schema.categorical + self.schema.numeric


@dataclass(frozen=True, slots=True)
class Terms:
    """The terms of a batch of rows, in CSR layout: row r has the entries `offsets[r]:offsets[r + 1]`."""

    offsets: np.ndarray  # int64
    hashes: np.ndarray  # uint64
    groups: np.ndarray  # uint16
    weights: np.ndarray  # uint32, positive; or UNWEIGHTED, if each entry counts once
    text: np.ndarray  # uint8
    spans: np.ndarray  # uint32: each entry's start in `text`, then its end
    is_text: bool = False  # from its feature type
    column: int = 0  # the index of its text column, if the spec has `by_column`

    @property
    def texts(self) -> StringArray:
        return StringArray(self.text, self.spans[::2].astype(np.int64), self.spans[1::2].astype(np.int64))

    def __len__(self) -> int:
        return len(self.hashes)
