"""The sample as a sparse matrix of training examples for softmax regression."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from nbayes.counts.labels import find_class_indices
from nbayes.counts.sample import Sample
from nbayes.counts.vocabulary import Vocabulary
from nbayes.features.groups import get_feature_groups
from nbayes.features.terms import FeatureSpec, Terms
from nbayes.model.methods.ensemble import compute_idf
from nbayes.model.methods.training_statistics import TrainingStatistics
from nbayes.native.strings import compute_offsets
from nbayes.runtime.parallel import map_ordered
from nbayes.runtime.process import release_memory
from nbayes.schema.batch import Rows
from nbayes.scoring.encoding import normalize_and_sum_groups
from nbayes.tuning.bins import MultiResolutionBins
from nbayes.tuning.holdout import split_into_batches

MAX_TERMS = 1_750_000  # This bounds memory, whatever the rows contain.


class SparseRows(NamedTuple):
    """A CSR matrix. Row r has the nonzeros from `offsets[r]` to `offsets[r + 1]`."""

    offsets: np.ndarray
    features: np.ndarray  # uint32
    values: np.ndarray  # float32


class FeatureSpace(NamedTuple):
    """A regression's features: the nodes of `bins`, followed by the terms."""

    bins: MultiResolutionBins
    term_hashes: np.ndarray  # sorted
    term_ids: np.ndarray  # parallel to `term_hashes`
    is_text: np.ndarray  # by feature
    category_value: float  # the value of a categorical feature
    node_value: float  # the value of a numeric feature


@dataclass(frozen=True)
class Examples:
    """Training rows. A row's text has unit L2 norm, as have its categorical and numeric cells together."""

    matrix: SparseRows
    classes: np.ndarray
    row_hashes: np.ndarray
    row_weights: np.ndarray

    def __len__(self) -> int:
        return len(self.classes)

    def truncate_rows(self, row_count: int) -> "Examples":
        return replace(
            self,
            matrix=self.matrix._replace(offsets=self.matrix.offsets[: row_count + 1]),
            classes=self.classes[:row_count],
            row_hashes=self.row_hashes[:row_count],
            row_weights=self.row_weights[:row_count],
        )


def rehash_conflicting_duplicates(sample: Sample) -> Sample:
    """Return `sample` with distinct hashes for rows that have equal features and occur once per label.

    Those are not one row exported twice. A new row may be another one, so they may validate each other.
    """
    _, first_indices, inverse = np.unique(sample.hashes, return_index=True, return_inverse=True)
    is_rehashed = (np.bincount(inverse, sample.duplicate_counts) == np.bincount(inverse))[inverse]
    is_rehashed[first_indices] = False
    rehashed = sample.hashes ^ (sample.rows.labels.compute_hashes() >> np.uint64(56))
    return replace(sample, hashes=np.where(is_rehashed & sample.is_uniform, rehashed, sample.hashes))


def compute_sample_weights(sample: Sample, statistics: TrainingStatistics) -> np.ndarray:
    """Return each row's weight in tuning, of shape (n_rows,).

    n rows with equal features weigh √n together, divided among their labels in proportion to their counts.
    """
    inverse = np.unique(sample.hashes, return_inverse=True)[1]
    weights = sample.duplicate_counts / np.sqrt(np.bincount(inverse, sample.duplicate_counts))[inverse]
    if sample.rows.weights is not None and len(sample):
        weights *= sample.rows.weights / np.average(sample.rows.weights, weights=weights)
    # Rare classes are oversampled, which inverse probability weighting corrects.
    classes = find_class_indices(sample.rows.labels, statistics.labels)
    class_count = len(statistics.labels)
    sampling_rates = np.bincount(classes, sample.duplicate_counts, class_count) / statistics.class_counts
    is_oversampled = np.bincount(classes, ~sample.is_uniform, class_count) > 0
    corrections = (sample.threshold / 2**64 / sampling_rates[classes]).clip(max=1)
    return weights * np.where(is_oversampled[classes], corrections, 1)


def get_cell_values(spec: FeatureSpec, bins: MultiResolutionBins) -> tuple[float, float]:
    """Return the value of a categorical feature, and that of a numeric one."""
    category_value = max(1, len(spec.columns)) ** -0.5
    return category_value, category_value * bins.level_count**-0.5


def build_examples(
    *,
    statistics: TrainingStatistics,
    sample: Sample,
    sample_weights: np.ndarray,
    bins: MultiResolutionBins,
    use_char_ngrams: bool,
    max_nonzeros: int,
    thread_count: int,
) -> tuple[FeatureSpace, Examples]:
    """Return examples of as many rows as fit, in order of hash, with oversampled rows spread evenly."""
    feature_groups = get_feature_groups(statistics.spec)
    category_value, node_value = get_cell_values(statistics.spec, bins)

    def extract_terms(indices: np.ndarray) -> tuple[Rows, list[Terms]]:
        rows = sample.rows[indices]
        blocks = feature_groups.extract_terms_for_scoring(rows, None)
        return rows, feature_groups.extract_char_ngrams(blocks) if use_char_ngrams else blocks

    order = np.argsort(sample.hashes % np.uint64(sample.threshold), kind="stable")
    vocabulary = Vocabulary()
    batches = []
    row_count = nonzero_count = 0
    for rows, blocks in map_ordered(extract_terms, split_into_batches(sample, order), min(thread_count, 2)):
        batch = [encode_terms(terms, vocabulary, bins.node_count, category_value) for terms in blocks]
        if statistics.spec.schema.numeric and not use_char_ngrams:
            batch.append(encode_numeric_columns(rows, bins, node_value))
        batches.append(batch)
        row_count += len(rows)
        nonzero_count += sum(len(matrix.features) for matrix in batch)
        if nonzero_count > max_nonzeros or vocabulary.size > MAX_TERMS:
            break

    term_hashes, term_ids, frequencies = vocabulary.close()
    is_text = np.pad(feature_groups.is_text[vocabulary.groups], (bins.node_count, 0))
    idf = np.zeros(len(is_text), np.float32)
    idf[bins.node_count :][term_ids] = compute_idf(frequencies, row_count)
    del vocabulary, frequencies
    release_memory()
    for batch in batches:
        for matrix in compress(batch, [terms.is_text for terms in blocks]):
            np.multiply(matrix.values, idf[matrix.features], out=matrix.values)
            normalize_rows(matrix)

    order = order[:row_count]
    space = FeatureSpace(bins, term_hashes, term_ids, is_text, category_value, node_value)
    return space, Examples(
        matrix=stack_batches(batches),
        classes=find_class_indices(sample.rows.labels[order], statistics.labels),
        row_hashes=sample.hashes[order],
        row_weights=sample_weights[order],
    )


def encode_terms(
    terms: Terms, vocabulary: Vocabulary, first_feature: int = 0, default_value: float = 1.0
) -> SparseRows:
    """Return `terms` as a matrix whose features are `first_feature` plus their ids in `vocabulary`."""
    features = np.empty(len(terms), np.uint32)
    vocabulary.assign_ids(terms, features)
    features += first_feature
    if len(terms.weights):
        return SparseRows(terms.offsets, features, terms.weights.astype(np.float32))
    return SparseRows(terms.offsets, features, np.full(len(terms), default_value, np.float32))


def encode_numeric_columns(rows: Rows, bins: MultiResolutionBins, value: float) -> SparseRows:
    row_indices, bin_indices = bins.find_bins(rows.numeric)
    features = bins.nodes[bin_indices].ravel().astype(np.uint32)
    offsets = compute_offsets(np.bincount(row_indices, minlength=len(rows)) * bins.level_count)
    return SparseRows(offsets, features, np.full(len(features), value, np.float32))


def normalize_rows(matrix: SparseRows) -> None:
    """Scale the rows of `matrix` to unit L2 norm, in place."""
    row_count = len(matrix.offsets) - 1
    groups = np.zeros(len(matrix.values), np.uint16)
    # The last two arguments are outputs that aren't needed here.
    normalize_and_sum_groups(
        matrix.offsets, groups, 1.0, matrix.values, np.zeros((row_count, 1)), np.zeros(row_count, np.int64)
    )


def stack_batches(batches: list[list[SparseRows]]) -> SparseRows:
    """Stack each batch's blocks horizontally and the batches vertically. Empties `batches` to free memory."""
    offsets = compute_offsets(
        np.concatenate([sum(np.diff(block.offsets) for block in batch) for batch in batches])
    )
    stacked = SparseRows(offsets, np.empty(offsets[-1], np.uint32), np.empty(offsets[-1], np.float32))
    first_row = 0
    while batches:
        batch = batches.pop(0)
        end_row = first_row + len(batch[0].offsets) - 1
        starts = offsets[first_row:end_row]
        for block in batch:
            lengths = np.diff(block.offsets)
            indices: slice | np.ndarray = slice(offsets[first_row], offsets[end_row])
            if len(batch) > 1:
                indices = np.repeat(starts - block.offsets[:-1], lengths) + np.arange(len(block.features))
            stacked.features[indices] = block.features
            stacked.values[indices] = block.values
            starts = starts + lengths
        first_row = end_row
    return stacked
