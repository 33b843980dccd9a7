"""Leave-one-out scoring: multinomial Naive Bayes on a training row, with that row's counts subtracted.

It needs the dictionary of `LeaveOneOutMultinomial`, from whose weights the counts can be recovered. So a
single pass removes each row exactly, from its given class and from the vocabulary.
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from nbayes.counts.labels import find_class_indices
from nbayes.features.terms import BIGRAM_GROUP, Terms
from nbayes.features.tokenizer import count_distinct_terms
from nbayes.model.dictionary.term_index import UNKNOWN_TERM, EncodedTerms, look_up_terms
from nbayes.model.methods.ensemble import compute_idf
from nbayes.model.methods.gaussian import compute_gaussian_features
from nbayes.schema.batch import Rows
from nbayes.scoring.dictionary import Dictionary
from nbayes.scoring.encoding import EncodedRows, collect_explanation_terms
from nbayes.scoring.explanations import ExplanationTerms
from nbayes.scoring.scorer import ShardScorer
from nbayes.storage.blocks import Block

NO_LABEL = -1  # the given class of a row that is unlabeled, has an unknown label, or has weight 0

# These apply to the auto method's text, and are typical of what its tuning chooses.
BIGRAM_WEIGHT = 0.6
PRIOR_WEIGHT = 0.3  # The whole log prior would outweigh a row of unit length.


class LeaveOneOutScores(NamedTuple):
    """Each row's score for its given class and for the best other class, among the classes of some shards."""

    given_classes: np.ndarray
    given_scores: np.ndarray  # -inf if these shards lack the given class
    other_classes: np.ndarray
    other_scores: np.ndarray  # -inf if these shards have no other class
    contributions: np.ndarray  # (n_terms, 2): what each term adds to the other class and to the given class

    @classmethod
    def from_block(cls, block: Block) -> "LeaveOneOutScores":
        return cls(*(block[name] for name in cls._fields))

    def combine(self, right: "LeaveOneOutScores", term_rows: np.ndarray) -> "LeaveOneOutScores":
        """Return the scores over the shards of both. `term_rows` is the row index of each contribution."""
        has_given = right.given_scores > self.given_scores
        is_tie = right.other_scores == self.other_scores
        has_other = np.where(
            is_tie, right.other_classes < self.other_classes, right.other_scores > self.other_scores
        )
        return LeaveOneOutScores(
            given_classes=self.given_classes,
            given_scores=np.where(has_given, right.given_scores, self.given_scores),
            other_classes=np.where(has_other, right.other_classes, self.other_classes),
            other_scores=np.where(has_other, right.other_scores, self.other_scores),
            contributions=np.where(
                np.column_stack([has_other, has_given])[term_rows], right.contributions, self.contributions
            ),
        )


class _LeftOutRows(NamedTuple):
    """Encoded rows, with what each of them added to the counts in training."""

    encoded: EncodedRows
    given_classes: np.ndarray
    row_weights: np.ndarray  # what each row added to the size of its class
    term_counts: list[np.ndarray]  # for each term set, what each term added to the counts
    count_sums: np.ndarray  # (n_rows, n_groups): the sums of `term_counts`
    singleton_counts: np.ndarray  # (n_rows, n_groups): the number of terms that no other row has


class LeaveOneOutScorer:
    """Scores labeled rows against a loaded leave-one-out dictionary. Threads can share it."""

    def __init__(self, dictionary: Dictionary) -> None:
        self._dictionary = dictionary
        self._parameters = dictionary.parameters
        indices = {label: index for index, label in enumerate(self._parameters.labels)}
        indices |= {alias: indices[label] for alias, label in self._parameters.aliases.items()}
        self._labels = list(indices)
        self._class_indices = np.array([*indices.values(), NO_LABEL])  # An unknown label has index -1.

    def score(self, rows: Rows) -> tuple[LeaveOneOutScores, ExplanationTerms]:
        """Return the rows' scores over all loaded shards, and the terms that their contributions refer to."""
        parameters = self._parameters
        term_sets = [
            count_distinct_terms(terms, False) if self._has_text_counts(terms) else terms
            for terms in parameters.groups.extract_terms_for_scoring(
                rows, parameters.binning if parameters.edges else None
            )
        ]
        left_out = self._encode(rows, term_sets)
        terms = collect_explanation_terms(rows, term_sets, parameters)
        results = (_LeftOutShard(scorer, left_out).score() for scorer in self._dictionary.scorers)
        return reduce(lambda left, right: left.combine(right, terms.rows), results), terms

    def _encode(self, rows: Rows, term_sets: list[Terms]) -> _LeftOutRows:
        parameters = self._parameters
        group_count = len(parameters.groups)
        given_classes = self._class_indices[find_class_indices(rows.labels, self._labels)]
        if rows.weights is not None:
            given_classes[rows.weights == 0] = NO_LABEL  # Training excludes such a row.
        # Without weights, a term's value is its scale, which in this dictionary is its training frequency.
        encoded_sets = [
            look_up_terms(self._dictionary.term_index, replace(terms, weights=terms.weights[:0]))
            for terms in term_sets
        ]
        # A row with a term that training counted too rarely is new, so there is nothing to subtract.
        is_trained = given_classes != NO_LABEL
        for terms, encoded in zip(term_sets, encoded_sets, strict=True):
            is_trained[encoded.row_indices[encoded.values < self._count_occurrences(terms)]] = False
        multipliers = is_trained * (
            1 if rows.weights is None else parameters.spec.scale_weights(rows.weights)
        )

        features = np.zeros((len(rows), len(parameters.coefficients)))
        count_sums, singleton_counts = np.zeros((2, len(rows), group_count))
        term_counts = []
        for terms, encoded in zip(term_sets, encoded_sets, strict=True):
            row_indices = encoded.row_indices
            term_counts.append(_get_term_weights(terms) * multipliers[row_indices])
            frequencies = encoded.values - self._count_occurrences(terms) * is_trained[row_indices]
            is_known = encoded.term_ids != UNKNOWN_TERM
            is_singleton = is_known & (frequencies <= 0) & ~parameters.groups.is_numeric[terms.groups]
            values = _get_term_weights(terms) * (is_known & ~is_singleton)
            if parameters.spec.weighting == "unit" and terms.is_text:  # TF-IDF with L2 normalization
                values *= compute_idf(frequencies, int(parameters.class_counts.sum()))
                values /= np.sqrt(np.bincount(row_indices, values * values, len(rows)).clip(1e-30))[
                    row_indices
                ]
                values[terms.groups == BIGRAM_GROUP] *= BIGRAM_WEIGHT
            encoded.values[:] = values
            cells = row_indices * group_count + terms.groups
            _add_to_cells(features[:, :group_count], cells, encoded.values)
            _add_to_cells(count_sums, cells, term_counts[-1])
            _add_to_cells(singleton_counts, cells, is_singleton)
        if len(parameters.centers):
            powers = compute_gaussian_features(rows.numeric, parameters.centers)
            features[:, group_count:] = powers.reshape(len(rows), 3 * len(parameters.centers))
        return _LeftOutRows(
            encoded=EncodedRows(encoded_sets, features, np.ones(len(rows), np.int64), char_ngrams=[]),
            given_classes=given_classes,
            row_weights=is_trained * (1 if rows.weights is None else rows.weights),
            term_counts=term_counts,
            count_sums=count_sums,
            singleton_counts=singleton_counts,
        )

    def _has_text_counts(self, terms: Terms) -> bool:
        return terms.is_text and self._parameters.spec.weighting == "counts"

    def _count_occurrences(self, terms: Terms) -> np.ndarray | int:
        """Return what each of `terms` added to its training frequency."""
        return _get_term_weights(terms) if self._has_text_counts(terms) else 1


class _LeftOutShard:
    """One shard as it would be without each of some rows. A column is a class's index within the shard."""

    def __init__(self, scorer: ShardScorer, rows: _LeftOutRows) -> None:
        self._scorer = scorer
        self._rows = rows
        sums = scorer.parameters.leave_one_out_sums
        self._alphas = sums[:-1, 0]
        self._denominators = sums[:-1, 1:][:, scorer.classes]
        self._class_sizes = sums[-1, 1:][scorer.classes]
        self._given_columns = np.searchsorted(scorer.classes, rows.given_classes).clip(
            max=len(scorer.classes) - 1
        )
        self._has_given = scorer.classes[self._given_columns] == rows.given_classes
        self._score_drops = list(map(self._compute_score_drops, rows.encoded.term_sets, rows.term_counts))

    def score(self) -> LeaveOneOutScores:
        """Return each row's scores among this shard's classes."""
        encoded = self._rows.encoded
        spec = self._scorer.parameters.spec
        prior_weight = PRIOR_WEIGHT if spec.weighting == "unit" and spec.schema.text else 1.0
        row_count = len(encoded.features)
        row_drops, given_scores, other_scores = np.zeros((3, row_count))
        other_columns = np.empty(row_count, np.int64)
        for terms, drops in zip(encoded.term_sets, self._score_drops, strict=True):
            row_drops += np.bincount(terms.row_indices, drops, row_count)

        columns = np.arange(len(self._scorer.classes))
        for chunk, padded_scores in self._scorer.iter_score_chunks(encoded):
            rows = np.arange(chunk.start, chunk.stop)[:, None]
            scores = padded_scores[:, : len(columns)]
            is_given = self._is_given(rows, columns)
            for group in np.flatnonzero(encoded.features[chunk, : len(self._alphas)].any(axis=0)).tolist():
                scores += encoded.features[rows, group] * self._compute_unseen_weights(rows, group, columns)
            class_sizes = self._class_sizes - is_given * self._rows.row_weights[rows]
            scores += prior_weight * np.log(class_sizes.clip(self._class_sizes.min() / 100))
            given_scores[chunk] = scores.max(axis=1, where=is_given, initial=-np.inf) - row_drops[chunk]
            scores[is_given] = -np.inf
            other_columns[chunk] = scores.argmax(axis=1)
            other_scores[chunk] = scores.max(axis=1)
        return LeaveOneOutScores(
            given_classes=self._rows.given_classes,
            given_scores=given_scores,
            other_classes=self._scorer.classes[other_columns],
            other_scores=other_scores,
            contributions=self._compute_contributions(other_columns),
        )

    def _is_given(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._has_given[rows] & (columns == self._given_columns[rows])

    def _compute_unseen_weights(
        self, rows: np.ndarray, groups: np.ndarray | int, columns: np.ndarray
    ) -> np.ndarray:
        """Return log P(a term of count 0 | class) without the row. The arguments broadcast together."""
        removed = self._alphas[groups] * self._rows.singleton_counts[rows, groups]
        removed = removed + self._rows.count_sums[rows, groups] * self._is_given(rows, columns)
        return np.log(self._alphas[groups] / (self._denominators[groups, columns] - removed).clip(1e-9))

    def _compute_score_drops(self, terms: EncodedTerms, row_counts: np.ndarray) -> np.ndarray:
        """Return how much less each term adds to its row's given class once `row_counts` are subtracted."""
        weights = self._scorer.shard.get_weights(terms, self._given_columns[:, None])[:, 0]
        alphas = self._alphas[terms.groups]
        counts = np.rint(np.expm1(weights) * alphas) - row_counts
        counts[counts < 1e-5 * row_counts] = 0  # A float32 weight has 7 digits; the rest is rounding error.
        return terms.values * (weights - np.log1p(counts / alphas)) * self._has_given[terms.row_indices]

    def _compute_contributions(self, other_columns: np.ndarray) -> np.ndarray:
        columns = np.column_stack([other_columns, self._given_columns])
        contributions = self._scorer.compute_contributions(self._rows.encoded, columns)
        start = 0
        for terms, drops in zip(self._rows.encoded.term_sets, self._score_drops, strict=True):
            rows = terms.row_indices
            unseen_weights = self._compute_unseen_weights(rows[:, None], terms.groups[:, None], columns[rows])
            contributions[start : start + len(rows)] += terms.values[:, None] * unseen_weights
            contributions[start : start + len(rows), 1] -= drops
            start += len(rows)
        return contributions


def _get_term_weights(terms: Terms) -> np.ndarray:
    return terms.weights.astype(np.float64) if len(terms.weights) else np.ones(len(terms))


def _add_to_cells(matrix: np.ndarray, flat_indices: np.ndarray, values: np.ndarray) -> None:
    matrix += np.bincount(flat_indices, values, matrix.size).reshape(matrix.shape)
