"""Scoring encoded rows against one shard, and combining the results of several shards."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nbayes.features.terms import WORD_GROUP
from nbayes.model.dictionary.shard import ClassColumns, Shard
from nbayes.model.parameters import Parameters
from nbayes.native import F32, F64, I64, U16, Matrix, OutMatrix, kernel
from nbayes.scoring.encoding import EncodedRows
from nbayes.scoring.explanations import ExplanationTerms, merge_contributions
from nbayes.scoring.hierarchy import BranchScores
from nbayes.scoring.postprocessing import PostProcessor
from nbayes.scoring.top_k import TopK
from nbayes.storage.blocks import Block

CHUNK_SCORE_COUNT = 1 << 15  # fits the CPU cache
CHUNK_WORD_SCORE_COUNT = 1 << 22  # for a model with character n-grams


@dataclass(frozen=True, slots=True)
class ScoredRows:
    """Each row's top classes in one shard or in several combined."""

    ranking: TopK
    known_counts: np.ndarray
    explanation_terms: ExplanationTerms | None = None  # only when explaining, as are the contributions
    contributions: np.ndarray | None = None  # (n_terms, 2): what each term adds to the top two classes
    branches: BranchScores | None = None  # if the labels are paths

    def combine(self, other: "ScoredRows", top: int) -> "ScoredRows":
        """Return the `top` classes over the shards of both."""
        ranking = self.ranking.combine(other.ranking, top)
        branches = self.branches.combine(other.branches) if self.branches and other.branches else None
        if self.explanation_terms is None or self.contributions is None or other.contributions is None:
            return ScoredRows(ranking, self.known_counts, branches=branches)
        parts = [(self.ranking, self.contributions), (other.ranking, other.contributions)]
        contributions = merge_contributions(self.explanation_terms.rows, ranking, parts)
        return replace(self, ranking=ranking, contributions=contributions, branches=branches)

    def keep_top_contributions(self) -> "ScoredRows":
        """Return a copy with only the terms that the output lists. It can't be combined with more shards."""
        if self.explanation_terms is None or self.contributions is None:
            return self
        terms, contributions = self.explanation_terms.select_strongest(
            self.contributions, len(self.known_counts)
        )
        return replace(self, explanation_terms=terms, contributions=contributions)

    @classmethod
    def from_block(cls, block: Block) -> "ScoredRows":
        return cls(
            ranking=TopK(block["classes"], block["scores"], block["mass"]),
            known_counts=block["known"],
            explanation_terms=ExplanationTerms.from_block(block) if "evidence" in block else None,
            contributions=block.get("added"),
            branches=BranchScores(block["branches"], block["branch scores"]) if "branches" in block else None,
        )

    def to_block(self, with_terms: bool) -> Block:
        """Return the arrays to store. The explanation terms are equal for all shards, so one stores them."""
        block = {
            "classes": self.ranking.classes,
            "scores": self.ranking.scores,
            "mass": self.ranking.normalizers,
            "known": self.known_counts > 0,
        }
        if self.contributions is not None:
            block["added"] = self.contributions
        if self.branches:
            block["branches"], block["branch scores"] = self.branches
        if self.explanation_terms and with_terms:
            block |= self.explanation_terms.to_block()
        return block


class ShardScorer:
    """Scores rows for one shard's classes. It keeps no state between calls, so threads can share it."""

    def __init__(self, parameters: Parameters, shard: Shard, memory_bytes: int) -> None:
        self.parameters = parameters
        self.shard = shard
        self.classes = shard.classes
        self._bias = parameters.bias[shard.classes]
        self._no_evidence_bias = parameters.no_evidence_bias[shard.classes]
        self._coefficients = np.ascontiguousarray(parameters.coefficients[:, shard.classes])
        self._char_ngram_coefficients = self._coefficients[len(parameters.groups) - 1]
        # A shard that isn't resident is read once for each chunk of rows, so then chunks are large.
        self._chunk_score_count = CHUNK_SCORE_COUNT if shard.is_resident else memory_bytes // 8

    def iter_score_chunks(
        self, encoded: EncodedRows, min_score_count: int = 0
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield each chunk of rows with its scores, of shape (n_rows, shard.width), padded on the right."""
        for rows in self._iter_chunks(encoded, min_score_count):
            scores = np.zeros((rows.stop - rows.start, self.shard.width))
            self.shard.add_weights(encoded.term_sets, rows, scores)
            for char_ngrams in encoded.char_ngrams:
                char_ngrams.add_scores(rows, self.shard, self._char_ngram_coefficients, scores)
            _add_dense_scores(
                encoded.features[rows],
                encoded.known_counts[rows],
                self._coefficients,
                self._bias,
                self._no_evidence_bias,
                scores,
            )
            yield rows, scores

    def score(
        self, encoded: EncodedRows, post_processor: PostProcessor, top: int, explain: bool = False
    ) -> ScoredRows:
        """Return each row's `top` classes in this shard. To `explain`, `top` must be at least 2."""
        ranking = TopK.empty(len(encoded.known_counts), min(top, len(self.classes)))
        chunks = [
            post_processor.rank(scores, self.classes, ranking[rows])
            for rows, scores in self.iter_score_chunks(encoded)
        ]
        branches = BranchScores(*map(np.vstack, zip(*chunks, strict=True))) if chunks and chunks[0] else None
        contributions = None
        if explain:
            columns = np.ascontiguousarray(np.searchsorted(self.classes, ranking.classes[:, :2]))
            contributions = self.compute_contributions(encoded, columns)
        return ScoredRows(ranking, encoded.known_counts, encoded.explanation_terms, contributions, branches)

    def compute_contributions(self, encoded: EncodedRows, columns: np.ndarray) -> np.ndarray:
        """Return what each explanation term adds to k classes of its row, of shape (n_terms, k).

        `columns` has shape (n_rows, k), where k is 1 or 2, and indexes this shard's classes.
        """
        parts = [self.shard.get_weights(terms, columns) for terms in encoded.term_sets]
        for terms, weights in zip(encoded.term_sets, parts, strict=True):
            _convert_to_contributions(
                terms.offsets, terms.groups, terms.values, columns, self._coefficients, weights
            )
        # A word's contribution includes those of its character n-grams.
        for char_ngrams, terms, part in zip(encoded.char_ngrams, encoded.term_sets, parts, strict=False):
            chunks = [
                char_ngrams.compute_contributions(rows, self.shard, self._char_ngram_coefficients, columns)
                for rows in self._iter_chunks(encoded)
            ]
            part[terms.groups == WORD_GROUP] += np.concatenate([part[:0], *chunks])
        if gaussian_count := len(self.parameters.centers):
            group_count = len(self.parameters.groups)
            powers = encoded.features[:, group_count:].reshape(len(columns), gaussian_count, 3)
            coefficients = self._coefficients[group_count:].T.reshape(len(self.classes), gaussian_count, 3)
            log_densities = np.einsum("rcp,rkcp->rck", powers, coefficients[columns])
            if self.parameters.edges:  # Then the last term set has a bin for each value.
                parts[-1] += log_densities[powers[:, :, 0] > 0]
            else:
                parts.append(log_densities.reshape(-1, columns.shape[1]))
        return np.ascontiguousarray(np.concatenate(parts) if len(parts) > 1 else parts[0])

    def _iter_chunks(self, encoded: EncodedRows, min_score_count: int = 0) -> Iterator[slice]:
        row_count = len(encoded.known_counts)
        size = max(8, max(self._chunk_score_count, min_score_count) // self.shard.width)
        if encoded.char_ngrams:  # The larger a chunk, the more of its words are repeats.
            word_count = max(len(char_ngrams.word_ids) for char_ngrams in encoded.char_ngrams)
            size = max(
                1, CHUNK_WORD_SCORE_COUNT * row_count // (word_count + row_count + 1) // self.shard.width
            )
        return (slice(start, min(start + size, row_count)) for start in range(0, row_count, size))


@kernel
def _convert_to_contributions(
    offsets: I64, groups: U16, values: F32, columns: ClassColumns, coefficients: Matrix, weights: OutMatrix
) -> None:
    """Replace each term's weights for its row's `columns` with value * (weight + coefficient)."""
    for row in range(len(columns)):
        for term in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            for rank in range(columns.shape[1]):
                coefficient = coefficients[groups[term], columns[row, rank]]
                weights[term, rank] = values[term] * (weights[term, rank] + coefficient)


@kernel
def _add_dense_scores(
    features: Matrix,
    known_counts: I64,
    coefficients: Matrix,
    bias: F64,
    no_evidence_bias: F64,
    scores: OutMatrix,
) -> None:
    """Add features @ coefficients and the bias to `scores`."""
    for row in range(len(known_counts)):
        for feature in range(len(coefficients)):
            value = features[row, feature]
            for column in range(len(bias) if value else 0):
                scores[row, column] += value * coefficients[feature, column]
        row_bias = bias if known_counts[row] else no_evidence_bias
        for column in range(len(bias)):
            scores[row, column] += row_bias[column]
