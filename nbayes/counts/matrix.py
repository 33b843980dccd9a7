"""A sparse term × class matrix of integer counts, and the addition and subtraction of such matrices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nbayes.features.numeric import encode_numbers, hash_numbers
from nbayes.native import I64, U16, U64, OutI64, OutU16, OutU64, inline, kernel, to_int64
from nbayes.native.hashing import ONE
from nbayes.native.intrinsics import count_trailing_zeros
from nbayes.native.strings import StringArray, compute_offsets
from nbayes.storage.blocks import Block, downcast

# The stored names of arrays in a block
HASHES_ARRAY = "fingerprints"
TEXTS_ARRAY = "spellings"
TEXT_LENGTHS_ARRAY = f"{TEXTS_ARRAY} lengths"
PER_TERM_ARRAYS = (HASHES_ARRAY, "groups", "frequencies", TEXT_LENGTHS_ARRAY, "lengths")


@dataclass(frozen=True)
class CountMatrix:
    """Counts in CSR layout, sorted by term hash: term t has the entries `offsets[t]:offsets[t + 1]`."""

    hashes: np.ndarray  # uint64
    groups: np.ndarray  # uint16
    frequencies: np.ndarray  # a term's occurrences; its document frequency, unless the weighting is "counts"
    texts: StringArray
    offsets: np.ndarray  # int64
    classes: np.ndarray  # uint16: indices into a sorted list of labels
    counts: np.ndarray  # positive integers of any width

    @classmethod
    def from_blocks(cls, blocks: Sequence[Block]) -> "CountMatrix":
        """Return the concatenation of `blocks`, without sorting or summing."""

        def concatenate(name: str, dtype: type | None = None) -> np.ndarray:
            return np.concatenate([block[name] for block in blocks], dtype=dtype, casting="unsafe")

        return cls(
            hashes=concatenate(HASHES_ARRAY),
            groups=concatenate("groups"),
            frequencies=concatenate("frequencies", np.int64),
            texts=StringArray.from_lengths(
                concatenate(TEXTS_ARRAY), *(block[TEXT_LENGTHS_ARRAY] for block in blocks)
            ),
            offsets=compute_offsets(*(block["lengths"] for block in blocks)),
            classes=concatenate("classes"),
            counts=concatenate("counts", np.int64),
        )

    @classmethod
    def from_numbers(
        cls,
        *,
        values: np.ndarray,
        groups: np.ndarray,
        lengths: np.ndarray,
        classes: np.ndarray,
        counts: np.ndarray,
    ) -> "CountMatrix":
        """Return the counts of distinct numeric terms, in any order. Term t has `lengths[t]` entries."""
        offsets = compute_offsets(lengths)
        unsorted = cls(
            hashes=hash_numbers(values, groups),
            groups=groups.astype(np.uint16),
            frequencies=np.add.reduceat(counts, offsets[:-1]),
            texts=encode_numbers(values),
            offsets=offsets,
            classes=classes.astype(np.uint16),
            counts=counts,
        )
        return unsorted[np.argsort(unsorted.hashes)]

    def to_block(self, is_downcast: bool = True) -> Block:
        """Return the counts as a block. With `is_downcast`, in the narrowest unsigned type."""
        cast = downcast if is_downcast else np.asarray
        return {
            HASHES_ARRAY: self.hashes,
            "groups": self.groups,
            "frequencies": cast(self.frequencies),
            **self.texts.to_block(TEXTS_ARRAY),
            "lengths": downcast(self.lengths),
            "classes": self.classes,
            "counts": cast(self.counts),
        }

    def __len__(self) -> int:
        return len(self.hashes)

    def __getitem__(self, terms: slice | np.ndarray) -> "CountMatrix":
        """Return the terms at a slice, mask or index array."""
        if isinstance(terms, slice):
            start, stop, _ = terms.indices(len(self))
            entries: slice | np.ndarray = slice(self.offsets[start], self.offsets[stop])
            offsets = self.offsets[start : stop + 1] - self.offsets[start]
        else:
            lengths = self.lengths[terms]
            offsets = compute_offsets(lengths)
            entries = np.repeat(self.offsets[:-1][terms] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return CountMatrix(
            hashes=self.hashes[terms],
            groups=self.groups[terms],
            frequencies=self.frequencies[terms],
            texts=self.texts[terms],
            offsets=offsets,
            classes=self.classes[entries],
            counts=self.counts[entries],
        )

    def slice_by_hash(self, low: int, high: int) -> "CountMatrix":
        """Return the terms whose hashes are in [low, high)."""
        return self[_find_hash_range(self.hashes, low, high)]

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each term's number of nonzero entries, of shape (n_terms,)."""
        return np.diff(self.offsets)

    @cached_property
    def totals(self) -> np.ndarray:
        """Each term's count over all classes, of shape (n_terms,)."""
        return np.add.reduceat(self.counts, self.offsets[:-1], dtype=np.int64)

    def repeat_per_entry(self, term_values: np.ndarray) -> np.ndarray:
        """Return `term_values`, of shape (n_terms,), expanded to shape (n_entries,)."""
        return np.repeat(term_values, self.lengths)


def slice_block_by_hash(block: Block, low: int, high: int) -> Block:
    """Return the terms in a block of counts whose hashes are in [low, high)."""
    terms = _find_hash_range(block[HASHES_ARRAY], low, high)
    sliced = {name: block[name][terms] for name in PER_TERM_ARRAYS}
    for lengths_name, names in (("lengths", ("classes", "counts")), (TEXT_LENGTHS_ARRAY, (TEXTS_ARRAY,))):
        start = int(block[lengths_name][: terms.start].sum())
        sliced |= {name: block[name][start : start + int(sliced[lengths_name].sum())] for name in names}
    return sliced


def _find_hash_range(hashes: np.ndarray, low: int, high: int) -> slice:
    return slice(hashes.searchsorted(np.uint64(low)), hashes.searchsorted(np.uint64(high - 1), "right"))


EMPTY_COUNTS = CountMatrix(
    hashes=np.empty(0, np.uint64),
    groups=np.empty(0, np.uint16),
    frequencies=np.empty(0, np.int64),
    texts=StringArray.empty(0),
    offsets=np.zeros(1, np.int64),
    classes=np.empty(0, np.uint16),
    counts=np.empty(0, np.int64),
)


class Addend(NamedTuple):
    counts: CountMatrix
    multiplier: int = 1  # or any other integer multiplier


def sum_counts(addends: Sequence[Addend]) -> CountMatrix:
    """Return the sum of matrices with the same class indices. Entries and terms that cancel are dropped."""
    addends = [addend for addend in addends if len(addend.counts)]
    if not addends:
        return EMPTY_COUNTS
    if len(addends) == 1 and addends[0].multiplier == 1:
        return addends[0].counts
    blocks = [addend.counts.to_block(is_downcast=False) for addend in addends]
    return sum_count_blocks(blocks, [addend.multiplier for addend in addends])


def sum_count_blocks(blocks: Sequence[Block], multipliers: Sequence[int]) -> CountMatrix:
    """Return the sum of `blocks` times their `multipliers`. Their terms may be unsorted or repeated."""
    source = CountMatrix.from_blocks(blocks)
    if not len(source):
        return EMPTY_COUNTS
    word_count = int(source.classes.max()) // 64 + 1
    source_terms, frequencies, offsets = np.empty((3, len(source) + 1), np.int64)
    classes = np.empty_like(source.classes)
    counts = np.empty_like(source.counts)
    term_count = _sum_equal_terms(
        np.argsort(source.hashes, kind="stable"),  # Timsort, which merges the sorted runs
        source.hashes,
        np.repeat(multipliers, [len(block[HASHES_ARRAY]) for block in blocks]),
        source.frequencies,
        source.offsets,
        source.classes,
        source.counts,
        np.zeros(64 * word_count, np.int64),
        np.zeros(word_count, np.uint64),
        np.zeros(word_count // 64 + 1, np.uint64),
        source_terms,
        frequencies,
        offsets,
        classes,
        counts,
    )
    source_terms = source_terms[:term_count]
    entry_count = offsets[term_count]
    return CountMatrix(
        hashes=source.hashes[source_terms],
        groups=source.groups[source_terms],
        frequencies=frequencies[:term_count],
        texts=source.texts[source_terms],
        offsets=offsets[: term_count + 1],
        classes=classes[:entry_count],
        counts=counts[:entry_count],
    )


@inline
def _set_bit(bitmap: np.ndarray, index: np.uint64) -> None:
    bitmap[index >> np.uint64(6)] |= ONE << (index & np.uint64(63))


@kernel
def _sum_equal_terms(
    order: I64,
    hashes: U64,
    multipliers: I64,
    frequencies: I64,
    offsets: I64,
    classes: U16,
    counts: I64,
    accumulator: OutI64,
    class_bitmap: OutU64,
    word_bitmap: OutU64,
    source_terms: OutI64,
    summed_frequencies: OutI64,
    summed_offsets: OutI64,
    summed_classes: OutU16,
    summed_counts: OutI64,
) -> int:
    """Sum the terms with equal hashes, visiting them in `order`, and return the number of terms that remain.

    A term's counts are summed by class in `accumulator`, and a two-level bitmap lists those classes in order.
    """
    summed_offsets[0] = term_count = frequency = 0
    entry_count = np.uint64(0)
    for index in range(len(order)):
        term = order[index]
        frequency += multipliers[term] * frequencies[term]
        for entry in range(np.uint64(offsets[term]), np.uint64(offsets[term + 1])):
            class_index = np.uint64(classes[entry])
            accumulator[class_index] += multipliers[term] * counts[entry]
            _set_bit(class_bitmap, class_index)
            _set_bit(word_bitmap, class_index >> np.uint64(6))
        if index + 1 < len(order) and hashes[order[index + 1]] == hashes[term]:
            continue
        for top_index in range(len(word_bitmap)):
            word_bits = word_bitmap[top_index]
            word_bitmap[top_index] = 0
            while word_bits:
                word = 64 * top_index + count_trailing_zeros(word_bits)
                class_bits = class_bitmap[word]
                class_bitmap[word] = 0
                while class_bits:
                    class_index = np.uint64(64 * word + count_trailing_zeros(class_bits))
                    summed_counts[entry_count] = count = accumulator[class_index]
                    summed_classes[entry_count] = class_index
                    entry_count += np.uint64(count != 0)
                    accumulator[class_index] = 0
                    class_bits &= class_bits - ONE
                word_bits &= word_bits - ONE
        if to_int64(entry_count) > summed_offsets[term_count]:
            source_terms[term_count] = term
            summed_frequencies[term_count] = frequency
            summed_offsets[term_count + 1] = entry_count
            term_count += 1
        frequency = 0
    return term_count
