"""Cross-validation for the auto method: scoring a fold's rows with each component of the ensemble.

A fold's model has the counts of all the data, less the fold's. They are streamed, because with thousands of
classes even the totals of a few rows' terms exceed memory.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from nbayes.counts.labels import find_class_indices
from nbayes.counts.matrix import CountMatrix
from nbayes.counts.sample import Sample
from nbayes.counts.segments import ALL_HASHES, CHUNK_ENTRIES, open_segment_sum
from nbayes.counts.statistics import CountStatistics
from nbayes.counts.vocabulary import Vocabulary
from nbayes.features.groups import get_feature_groups
from nbayes.features.terms import FeatureSpec
from nbayes.model.methods.ensemble import (
    PRIOR_COMPONENT,
    REGRESSION_COMPONENT,
    SCORERS_PER_FAMILY,
    CountScorers,
    ScorerWeights,
    get_components,
    get_first_component_indices,
)
from nbayes.model.methods.training_statistics import TrainingStatistics
from nbayes.model.methods.weight_table import WeightTable
from nbayes.native import F32, I64, U16, U32, kernel, make_writable_array_type
from nbayes.runtime.parallel import raise_if_cancelled
from nbayes.schema.batch import Rows
from nbayes.scoring.encoding import normalize_and_sum_groups
from nbayes.tuning.bins import MultiResolutionBins
from nbayes.tuning.examples import SparseRows, encode_terms
from nbayes.tuning.holdout import count_sample
from nbayes.tuning.regression_weights import RegressionWeights

OutScores = Annotated[np.ndarray, make_writable_array_type(np.float32, 3)]


def get_slot_count(spec: FeatureSpec) -> int:
    """Return the number of score sums per component: one per weighted text column, and one for the rest."""
    return len(spec.schema.text) + 1 if spec.by_column else 1


class FeatureBlock(NamedTuple):
    """One block of a fold's features, and the view of the fold's scores that it adds to."""

    matrix: SparseRows
    is_text: bool
    scores: np.ndarray  # shape (n_components, n_rows, n_classes)


class Fold:
    """Held-out rows of the sample, with all their duplicates, and their scores by each component.

    `scores` has shape (n_slots * n_components, n_rows, n_classes). `statistics` excludes the fold's rows.
    """

    def __init__(
        self, statistics: TrainingStatistics, sample: Sample, rows: np.ndarray, bins: MultiResolutionBins
    ) -> None:
        held_out = sample[rows]
        self._bins = bins
        self._feature_groups = get_feature_groups(statistics.spec)
        self._component_names = [component.name for component in get_components(statistics.spec)]
        self.rows = rows
        self.classes = find_class_indices(held_out.rows.labels, statistics.labels)
        self.statistics = statistics.subtract_rows(held_out)
        self.bin_counts = (bins.counts - bins.count_rows(held_out, self.classes)).clip(0)  # without the fold
        non_numeric_rows = replace(held_out.rows, numeric=held_out.rows.numeric[:, :0])
        self.held_out_counts = counts = count_sample(replace(held_out, rows=non_numeric_rows), statistics)
        self.required_terms = counts.hashes[counts.groups != self._feature_groups.char_ngram_group]
        self.known_counts = np.zeros(len(rows), np.int64)  # of each row's terms
        # The index that halves the rows without separating duplicates.
        self.midpoint = int(np.argmax(held_out.hashes == held_out.hashes[len(rows) // 2]))
        shape = (
            get_slot_count(statistics.spec),
            len(self._component_names),
            len(rows),
            len(statistics.labels),
        )
        self._slot_scores = np.zeros(shape, np.float32)
        self.scores = self._slot_scores.reshape(-1, *shape[2:])
        self._encode_rows(held_out.rows)
        self.add_frequencies(counts, sign=-1)

    def add_frequencies(self, counts: CountMatrix, sign: int = 1) -> None:
        """Add the document frequencies in `counts` to those of the fold's terms."""
        term_indices, count_indices = self._intersect_terms(counts.hashes)
        self._frequencies[term_indices] += sign * counts.frequencies[count_indices].astype(np.int64)

    def start_scoring(self, alpha: float | None) -> None:
        """Scale the features, and add the scores that need no term's counts. Frequencies must be complete."""
        self._subtract_count_statistics()
        self._scorers = CountScorers(self.statistics, alpha)
        scales = self._scorers.compute_term_scales(self._groups, self._frequencies) * (self._frequencies > 0)
        coefficients = self._scorers.compute_coefficients().astype(np.float32)
        first_components = get_first_component_indices(self.statistics.spec)
        for (offsets, terms, values), is_text, scores in self._blocks:
            values *= scales[terms]
            group_sums = np.zeros((len(self.rows), coefficients.shape[1]))
            normalize_and_sum_groups(
                offsets, self._groups[terms], float(is_text), values, group_sums, self.known_counts
            )
            is_used = group_sums.any(axis=0) & ~self._feature_groups.is_numeric
            for component in set(first_components[is_used].tolist()):
                groups = np.flatnonzero((first_components == component) & is_used)
                scores[component : component + SCORERS_PER_FAMILY] += np.einsum(
                    "rg,kgc->krc", group_sums[:, groups].astype(np.float32), coefficients[:, groups]
                )
        self.add_scores(PRIOR_COMPONENT, self._scorers.compute_log_prior())
        if self.statistics.spec.schema.numeric:
            log_likelihoods = self._bins.compute_log_likelihoods(self.bin_counts, alpha)
            self._add_table_scores(self._bins.build_weight_table(log_likelihoods), first_components)

    def add_term_scores(self, totals: CountMatrix) -> None:
        """Add the count scorers' scores for the terms in `totals`, whose counts include the fold's."""
        if 2 * len(self._hashes) < len(totals):
            totals = totals[self._intersect_terms(totals.hashes)[1]]
        held_out = self.held_out_counts
        held_out_table = WeightTable.from_counts(held_out, held_out.counts.astype(np.int64, copy=False))
        remaining = replace(totals, counts=totals.counts.astype(np.int64) - held_out_table.look_up(totals))
        table = WeightTable.from_counts(remaining, self._scorers.compute_weights(remaining))
        self._add_table_scores(table, get_first_component_indices(self.statistics.spec))

    def add_scores(self, component_name: str, scores: np.ndarray) -> None:
        """Add `scores`, which broadcast to shape (n_rows, n_classes), to a component's."""
        self._slot_scores[-1, self._component_names.index(component_name)] += scores

    def set_regression_scores(self, component_name: str, weights: RegressionWeights) -> None:
        component = self._component_names.index(component_name)
        self._slot_scores[:, component] = 0
        tables = [weights.build_term_table()]
        if component_name == REGRESSION_COMPONENT and len(self._bins):
            tables.append(self._bins.build_weight_table(weights.compute_bin_weights()))
        for table in tables:
            self._add_table_scores(
                table._replace(values=table.values[None]), np.full(len(self._feature_groups), component)
            )

    def _encode_rows(self, rows: Rows) -> None:
        """Extract the feature blocks, numbering their terms in order of hash."""
        blocks = self._feature_groups.extract_terms_for_scoring(rows, self._bins.binning)
        blocks += self._feature_groups.extract_char_ngrams(blocks)
        vocabulary = Vocabulary()
        matrices = [encode_terms(terms, vocabulary) for terms in blocks]
        self._hashes, term_ids, _ = vocabulary.close()
        self._groups = vocabulary.groups[term_ids]
        ranks = np.empty(len(term_ids), np.uint32)
        ranks[term_ids] = np.arange(len(term_ids))
        self._blocks = [
            FeatureBlock(
                matrix=matrix._replace(features=ranks[matrix.features]),
                is_text=terms.is_text,
                scores=self._slot_scores[terms.column if terms.is_text else -1],
            )
            for terms, matrix in zip(blocks, matrices, strict=True)
        ]
        # A numeric bin is always a known term.
        self._frequencies = self._feature_groups.is_numeric[self._groups].astype(np.int64)

    def _subtract_count_statistics(self) -> None:
        totals = self.statistics.count_statistics
        held_out = CountStatistics.from_all_counts(
            self.held_out_counts, self.statistics.spec, len(self.statistics.labels)
        )
        unknown_counts = np.bincount(self._groups[self._frequencies <= 0], minlength=len(totals.count_sums))
        remaining = replace(
            totals,
            count_sums=totals.count_sums - held_out.count_sums,
            term_counts=totals.term_counts - unknown_counts,
        )
        self.statistics = replace(self.statistics, count_statistics=remaining)

    def _add_table_scores(self, table: WeightTable, first_components: np.ndarray) -> None:
        """Add features × weights. A term's scorers start at `first_components[its feature group]`."""
        term_indices, table_indices = self._intersect_terms(table.hashes)
        starts, ends = np.zeros((2, len(self._hashes)), np.int64)
        starts[term_indices] = table.starts[table_indices]
        ends[term_indices] = table.ends[table_indices]
        for (offsets, terms, values), _, scores in self._blocks:
            _accumulate_scores(
                offsets,
                terms,
                values,
                starts,
                ends,
                first_components[self._groups],
                table.classes,
                table.values,
                scores,
            )

    def _intersect_terms(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the common terms' indices in the fold's terms and in the sorted `hashes`."""
        if not len(hashes):
            return np.empty(0, np.int64), np.empty(0, np.int64)
        start = np.searchsorted(self._hashes, hashes[0])
        candidates = self._hashes[start : np.searchsorted(self._hashes, hashes[-1], "right")]
        indices = np.searchsorted(hashes, candidates)
        matches = np.flatnonzero(hashes[indices] == candidates)
        return start + matches, indices[matches]


def add_count_scores(
    folds: Sequence[Fold], alpha: float | None, segment_paths: Sequence[str], char_ngram_counts: CountMatrix
) -> None:
    """Fill in the folds' scores for the prior and the count scorers, in two passes over `segment_paths`."""
    if not folds:
        return
    totals = open_segment_sum(segment_paths, folds[0].statistics.labels)
    entry_count = 0
    for counts in map(totals.read, totals.plan_read_ranges()):
        entry_count += len(counts.counts)
        for fold in folds:
            fold.add_frequencies(counts)
    for fold in folds:
        fold.add_frequencies(char_ngram_counts)
        fold.start_scoring(alpha)
        fold.add_term_scores(char_ngram_counts)
    # Floating-point sums depend on their order, so these ranges must not depend on how the totals are stored.
    for hash_range in ALL_HASHES.split(entry_count // CHUNK_ENTRIES + 1):
        raise_if_cancelled()
        counts = totals.read(hash_range)
        for fold in folds:
            fold.add_term_scores(counts)


@kernel
def _accumulate_scores(
    offsets: I64,
    terms: U32,
    values: F32,
    starts: I64,
    ends: I64,
    first_components: I64,
    classes: U16,
    weights: ScorerWeights,
    scores: OutScores,
) -> None:
    for row in range(len(offsets) - 1):
        for index in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            term = terms[index]
            value = values[index]
            for scorer in range(len(weights) if starts[term] < ends[term] else 0):
                row_scores = scores[first_components[term] + scorer, row]
                scorer_weights = weights[scorer]
                for entry in range(np.uint64(starts[term]), np.uint64(ends[term])):
                    row_scores[classes[entry]] += value * scorer_weights[entry]
