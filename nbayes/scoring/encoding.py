"""Encoding rows for scoring: their terms' ids and values, which are the same for every shard."""

import math
from typing import NamedTuple

import numpy as np

from nbayes.features.numeric import encode_numbers
from nbayes.features.terms import Terms
from nbayes.features.tokenizer import count_distinct_terms
from nbayes.model.dictionary.term_index import EncodedTerms, TermIndex, look_up_terms
from nbayes.model.methods.gaussian import compute_gaussian_features
from nbayes.model.parameters import Parameters
from nbayes.native import I64, U16, OutF32, OutI64, OutMatrix, kernel
from nbayes.schema.batch import Rows
from nbayes.scoring.char_ngrams import WordCharNgrams
from nbayes.scoring.explanations import ExplanationTerms
from nbayes.storage.blocks import Block

MIN_CLASSES_TO_DEDUPLICATE = 256  # From here, merging a row's repeated words is faster than scoring each.


class EncodedRows(NamedTuple):
    """Rows that are ready for any shard to score."""

    term_sets: list[EncodedTerms]
    features: np.ndarray  # (n_rows, n_features)
    known_counts: np.ndarray  # for each row, how many of its terms or Gaussian values the model knows
    char_ngrams: list[WordCharNgrams]  # for each term set of text, if the model has character n-grams
    explanation_terms: ExplanationTerms | None = None  # only when explaining; `to_block` omits them

    @classmethod
    def from_block(cls, block: Block) -> "EncodedRows":
        indices = range(sum(name.startswith("offsets") for name in block))
        term_sets = [
            EncodedTerms(*(block[f"{name} {index}"] for name in EncodedTerms._fields)) for index in indices
        ]
        char_ngrams = [
            WordCharNgrams(*(block[f"ngram {name} {index}"] for name in WordCharNgrams._fields))
            for index in indices
            if f"ngram offsets {index}" in block
        ]
        return cls(term_sets, block["features"], block["known"], char_ngrams)

    def to_block(self) -> Block:
        block = {"features": self.features, "known": self.known_counts}
        for index, terms in enumerate(self.term_sets):
            block |= {f"{name} {index}": array for name, array in terms._asdict().items()}
        for index, char_ngrams in enumerate(self.char_ngrams):
            block |= {f"ngram {name} {index}": array for name, array in char_ngrams._asdict().items()}
        return block


def encode_rows(
    rows: Rows, parameters: Parameters, term_index: TermIndex, explain: bool = False
) -> EncodedRows:
    """Extract the terms of `rows`, look them up in `term_index`, and compute the dense features."""
    spec = parameters.spec
    term_sets = parameters.groups.extract_terms_for_scoring(rows, parameters.binning)
    # An explanation lists a repeated word once.
    should_deduplicate = explain or len(parameters.labels) >= MIN_CLASSES_TO_DEDUPLICATE
    if should_deduplicate and rows.text and not spec.matrix and spec.weighting == "counts":
        term_sets[0] = count_distinct_terms(term_sets[0], False)
    encoded_sets = [look_up_terms(term_index, terms) for terms in term_sets]
    if spec.matrix:  # A column that training never saw still counts, as a term without weights.
        weights = term_sets[0].weights
        encoded_sets[0].values[:] = weights / spec.matrix.unit if len(weights) else 1

    features = np.zeros((len(rows), len(parameters.coefficients)))
    known_counts = np.zeros(len(rows), np.int64)
    char_ngrams = []
    for terms, encoded in zip(term_sets, encoded_sets, strict=True):
        norm = 0.0
        if spec.weighting == "unit" and terms.is_text:
            norm = float(parameters.column_weights[terms.column]) if len(parameters.column_weights) else 1.0
        normalize_and_sum_groups(
            encoded.offsets, encoded.groups, norm, encoded.values, features, known_counts
        )
        if terms.is_text and spec.char_ngrams:
            group = parameters.groups.char_ngram_group
            char_ngrams.append(WordCharNgrams.from_terms(terms, term_index, group, norm, known_counts))
    if len(parameters.centers):
        values = rows.numeric.clip(*parameters.limits) if len(parameters.limits) else rows.numeric
        powers = compute_gaussian_features(values, parameters.centers)
        features[:, len(parameters.groups) :] = powers.reshape(len(rows), 3 * len(parameters.centers))
        known_counts += np.count_nonzero(powers[:, :, 0], axis=1)
    explanation_terms = collect_explanation_terms(rows, term_sets, parameters) if explain else None
    return EncodedRows(encoded_sets, features, known_counts, char_ngrams, explanation_terms)


def collect_explanation_terms(rows: Rows, term_sets: list[Terms], parameters: Parameters) -> ExplanationTerms:
    """Return every term of `term_sets`, followed by the Gaussian values if no bin represents those."""
    row_indices = np.arange(len(rows), dtype=np.uint32)
    parts = [
        ExplanationTerms(
            rows=row_indices.repeat(np.diff(terms.offsets)),
            groups=terms.groups,
            texts=terms.texts,
            text_columns=np.full(len(terms), terms.column, np.uint8),
        )
        for terms in term_sets
    ]
    if len(parameters.centers) and not parameters.edges:
        groups = np.arange(len(parameters.centers), dtype=np.uint16) + parameters.spec.first_numeric_group
        parts.append(
            ExplanationTerms(
                rows=row_indices.repeat(len(groups)),
                groups=np.tile(groups, len(rows)),
                texts=encode_numbers(rows.numeric).flatten(),
                text_columns=np.zeros(len(groups) * len(rows), np.uint8),
            )
        )
    return ExplanationTerms.concatenate(parts)


@kernel
def normalize_and_sum_groups(
    offsets: I64, groups: U16, norm: float, values: OutF32, features: OutMatrix, known_counts: OutI64
) -> None:
    """Scale each row's `values` to the L2 `norm` (unless 0), sum them by group, and count the nonzeros."""
    for row in range(len(offsets) - 1):
        start = np.uint64(offsets[row])
        end = np.uint64(offsets[row + 1])
        if norm:
            squared_norm = 0.0
            for term in range(start, end):
                squared_norm += np.float64(values[term]) ** 2
            scale = norm / math.sqrt(squared_norm) if squared_norm else 0.0
            for term in range(start, end):
                values[term] *= scale
        total = 0.0
        count = 0
        group = np.uint16(0)
        for term in range(start, end):
            if groups[term] != group:
                features[row, group] += total
                total = 0.0
                group = groups[term]
            total += values[term]
            count += values[term] != 0
        features[row, group] += total
        known_counts[row] += count
