"""The feature types. To add one, write its kernel and add it to FEATURE_TYPES, before character n-grams.

Feature groups are numbered in the order of that table, and stored models contain those numbers. Character
n-grams come last, because only the dictionary has them.
"""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nbayes.features.categorical import casefold_cells, extract_cell_terms
from nbayes.features.char_ngrams import extract_row_char_ngrams
from nbayes.features.numeric import (
    BinEdges,
    Binning,
    decode_numbers,
    describe_number,
    encode_numbers,
    quantize_to_grid,
)
from nbayes.features.sparse_matrix import extract_matrix_terms
from nbayes.features.terms import FIRST_COLUMN_GROUP, UNWEIGHTED, FeatureSpec, Terms
from nbayes.features.tokenizer import extract_text_terms
from nbayes.native.strings import StringArray
from nbayes.schema.batch import Rows

FIRST_CJK_CHARACTER = "\u2e80"


class ScorerFamily(NamedTuple):
    """The three ensemble components that the auto method uses for one or more feature types."""

    name: str  # stored in versions, as are `scorers`
    scorers: tuple[str, ...]
    alphas: tuple[float, ...]  # each component's smoothing
    default_weights: tuple[float, ...]  # the component weights when there are too few rows to tune them
    prior_scales: tuple[float, ...]  # the scale of the prior that pulls each weight toward its default

    @property
    def component_names(self) -> list[str]:
        return [f"{scorer} on {self.name}" for scorer in self.scorers]


class FeatureType(NamedTuple):
    """One type of term: when it is used, how it is extracted and displayed, and how it is scored."""

    is_text: bool  # Text is weighted by IDF and by the row's length. A cell counts once.
    is_used: Callable[[FeatureSpec], object]
    columns: Callable[[FeatureSpec], tuple[str, ...]]  # the name of each of its feature groups
    extract: Callable[[Rows, FeatureSpec], list[Terms]] | None  # None if it is derived from the words
    # Takes the terms' texts and, unless `is_text`, each term's column name and bin edges.
    describe: Callable[[StringArray, list[str], list[BinEdges | None]], list[str]]
    family: ScorerFamily


def _join_text_columns(spec: FeatureSpec) -> tuple[str, ...]:
    return ("+".join(spec.schema.text),)


def _extract_words(rows: Rows, spec: FeatureSpec) -> list[Terms]:
    if not spec.matrix:
        return extract_text_terms(rows, spec)
    terms = extract_matrix_terms(rows.text[0])
    return [terms if spec.weighting == "counts" else replace(terms, weights=UNWEIGHTED)]


def _extract_categories(rows: Rows, spec: FeatureSpec) -> list[Terms]:
    cells = casefold_cells(rows.categorical) if spec.casefold else rows.categorical
    return [extract_cell_terms(cells, FIRST_COLUMN_GROUP)]


def _extract_numbers(rows: Rows, spec: FeatureSpec) -> list[Terms]:
    return [extract_cell_terms(encode_numbers(rows.numeric), spec.first_numeric_group)]


def _describe_words(texts: StringArray, *_: object) -> list[str]:
    return [word if word.isascii() else unicodedata.normalize("NFC", word) for word in texts.to_list()]


def _describe_bigrams(texts: StringArray, *_: object) -> list[str]:
    return [
        ("" if all(len(word) == 1 and word >= FIRST_CJK_CHARACTER for word in words) else " ").join(words)
        for words in map(str.split, _describe_words(texts))
    ]


def _describe_categories(texts: StringArray, columns: list[str], _: object) -> list[str]:
    return list(map("{}={}".format, columns, texts.to_list()))


def _describe_numbers(texts: StringArray, columns: list[str], edges: list[BinEdges | None]) -> list[str]:
    return list(map(describe_number, columns, decode_numbers(texts).tolist(), edges))


WORD_FAMILY = ScorerFamily(
    name="words",
    scorers=("multinomial", "balanced", "complement"),
    alphas=(0.03, 0.1, 0.3),
    default_weights=(0.25, 0.1, 0.4),
    prior_scales=(0.2, 0.2, 0.4),
)
BIGRAM_FAMILY = WORD_FAMILY._replace(
    name="pairs", default_weights=(0.05, 0.05, 0.2), prior_scales=(0.15, 0.15, 0.3)
)
CHAR_NGRAM_FAMILY = WORD_FAMILY._replace(
    name="pieces",
    alphas=(0.008, 0.025, 0.08),
    default_weights=(0.05, 0.05, 0.1),
    prior_scales=(0.15, 0.15, 0.3),
)
CELL_FAMILY = ScorerFamily(
    name="cells",
    scorers=("sharp", "medium", "smooth"),
    alphas=(0.05, 0.5, 5.0),
    default_weights=(0.05, 0.15, 0.05),
    prior_scales=(0.1, 0.15, 0.15),
)

FEATURE_TYPES = {
    "word": FeatureType(
        is_text=True,
        is_used=lambda spec: spec.schema.text,
        columns=_join_text_columns,
        extract=_extract_words,
        describe=_describe_words,
        family=WORD_FAMILY,
    ),
    "bigram": FeatureType(
        is_text=True,
        is_used=lambda spec: spec.bigrams,
        columns=_join_text_columns,
        extract=None,
        describe=_describe_bigrams,
        family=BIGRAM_FAMILY,
    ),
    "categorical": FeatureType(
        is_text=False,
        is_used=lambda spec: spec.schema.categorical,
        columns=lambda spec: spec.schema.categorical,
        extract=_extract_categories,
        describe=_describe_categories,
        family=CELL_FAMILY,
    ),
    "numeric": FeatureType(
        is_text=False,
        is_used=lambda spec: spec.schema.numeric,
        columns=lambda spec: spec.schema.numeric,
        extract=_extract_numbers,
        describe=_describe_numbers,
        family=CELL_FAMILY,
    ),
    "char_ngram": FeatureType(
        is_text=True,
        is_used=lambda spec: spec.char_ngrams,
        columns=lambda spec: _join_text_columns(spec) if spec.char_ngrams else (),
        extract=None,
        describe=_describe_words,
        family=CHAR_NGRAM_FAMILY,
    ),
}


class FeatureGroups:
    """The feature groups of a spec. `feature_types`, `columns` and the masks are indexed by group."""

    def __init__(self, spec: FeatureSpec) -> None:
        self._spec = spec
        all_types = FEATURE_TYPES.values()
        self.used_types = [feature_type for feature_type in all_types if feature_type.is_used(spec)]
        self.families = list(dict.fromkeys(feature_type.family for feature_type in self.used_types))
        self.feature_types = [feature_type for feature_type in all_types for _ in feature_type.columns(spec)]
        self.columns = [column for feature_type in all_types for column in feature_type.columns(spec)]
        self.is_text = np.array([feature_type.is_text for feature_type in self.feature_types])
        self.is_numeric = self._get_group_mask(FEATURE_TYPES["numeric"])
        # Without character n-grams, this is a group that no term has.
        self.char_ngram_group = len(self) - 1 if spec.char_ngrams else len(self)

    def __len__(self) -> int:
        return len(self.feature_types)

    def extract_terms_for_counting(self, rows: Rows) -> list[Terms]:
        """Return the terms of `rows` in blocks, text first. Gaussian columns are summed separately."""
        uses_grid = self._spec.schema.numeric and self._spec.numeric_encoding == "grid"
        return self._extract_terms(rows, quantize_to_grid(rows.numeric) if uses_grid else None)

    def extract_terms_for_scoring(self, rows: Rows, binning: Binning | None) -> list[Terms]:
        """Return the terms of `rows` in blocks, text first. Without `binning`, numbers are omitted."""
        return self._extract_terms(rows, binning.round_to_lower_edges(rows.numeric) if binning else None)

    def extract_char_ngrams(self, blocks: list[Terms]) -> list[Terms]:
        """Return the character n-grams of each text block in `blocks`, if the spec has them."""
        return [
            replace(extract_row_char_ngrams(terms, self.char_ngram_group), is_text=True)
            for terms in blocks
            if terms.is_text and self._spec.char_ngrams
        ]

    def describe(self, texts: StringArray, groups: np.ndarray, edges: Sequence[BinEdges]) -> list[str]:
        """Return each term's display form: `café`, `new york`, `colour=red` or `30 ≤ age < 40`."""
        descriptions = np.empty(len(groups), object)
        edges_by_group = dict(enumerate(edges, self._spec.first_numeric_group))
        for feature_type in self.used_types:
            indices = np.flatnonzero(self._get_group_mask(feature_type)[groups])
            cell_groups = [] if feature_type.is_text else groups[indices].tolist()
            descriptions[indices] = feature_type.describe(
                texts[indices],
                [self.columns[group] for group in cell_groups],
                list(map(edges_by_group.get, cell_groups)),
            )
        return descriptions.tolist()

    def prefix_text_columns(
        self, terms: list[str], groups: np.ndarray, text_columns: np.ndarray
    ) -> list[str]:
        """Prefix text `terms` with their column, as in `subject: perl`, if columns are scored separately."""
        if not self._spec.by_column:
            return terms
        names = self._spec.schema.text
        entries = zip(terms, self.is_text[groups].tolist(), text_columns.tolist(), strict=True)
        return [f"{names[column]}: {term}" if is_text else term for term, is_text, column in entries]

    def _get_group_mask(self, feature_type: FeatureType) -> np.ndarray:
        return np.array([group_type is feature_type for group_type in self.feature_types])

    def _extract_terms(self, rows: Rows, rounded_numbers: np.ndarray | None) -> list[Terms]:
        """Extract numeric terms from `rounded_numbers`, unless that is None, and the others from `rows`."""
        if rounded_numbers is not None:
            rows = replace(rows, numeric=rounded_numbers)
        return [
            replace(terms, is_text=feature_type.is_text)
            for feature_type in self.used_types
            if feature_type.extract
            and (rounded_numbers is not None or feature_type is not FEATURE_TYPES["numeric"])
            for terms in feature_type.extract(rows, self._spec)
        ]


get_feature_groups = lru_cache(16)(FeatureGroups)
