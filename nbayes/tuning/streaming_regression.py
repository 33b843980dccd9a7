"""Softmax regression on up to millions of rows, which are read one bucket at a time.

Its features are the most frequent terms of the totals, so its memory doesn't depend on the number of rows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from nbayes.counts.bucketed_sample import Bucketing
from nbayes.counts.labels import find_class_indices
from nbayes.counts.matrix import CountMatrix
from nbayes.counts.sample import Sample
from nbayes.features.groups import get_feature_groups
from nbayes.model.dictionary.term_index import SIMD_WIDTH, VocabularyRange, look_up_terms
from nbayes.model.methods.ensemble import compute_idf
from nbayes.model.methods.training_statistics import TrainingStatistics
from nbayes.model.methods.weight_table import WeightTable
from nbayes.native.strings import compute_offsets
from nbayes.runtime.parallel import map_ordered
from nbayes.tuning.bins import MultiResolutionBins
from nbayes.tuning.examples import (
    Examples,
    FeatureSpace,
    SparseRows,
    compute_sample_weights,
    encode_numeric_columns,
    get_cell_values,
    normalize_rows,
    rehash_conflicting_duplicates,
    stack_batches,
)
from nbayes.tuning.holdout import count_sample
from nbayes.tuning.regression_weights import RegressionFit, RegressionWeights
from nbayes.tuning.sgd import HELD_OUT_PROGRESS, Entries, SgdTrainer, build_schedule

EPOCHS = 2
MAX_ENTRIES = 5_000_000
# These bound the time of an epoch.
MAX_ROWS = 2_500_000
MAX_NONZEROS = 256_000_000
MAX_SCORES = 2_500_000_000  # rows × classes
NONZEROS_PER_BUCKET = 500_000


class FullData(Protocol):
    """The training data beyond the sample. Each method runs a job."""

    def read_frequent_terms(self, max_entries: int) -> tuple[CountMatrix, int]:
        """Return the totals of the most frequent terms, and their minimum frequency: 2 or more."""

    def open_buckets(self, bucketing: Bucketing) -> Callable[[int], Sample]:
        """Return a function that reads the bucket with a given index."""


def plan_buckets(sample: Sample, pilot: Examples, class_count: int, max_threshold: int) -> Bucketing | None:
    """Return the rows to stream, or None if they would be fewer than twice as many as `pilot` has."""
    uniform_count = int(sample.is_uniform.sum())
    row_length = max(1, int(pilot.matrix.offsets[-1]) // max(1, len(pilot)))
    max_rows = min(MAX_ROWS, MAX_NONZEROS // row_length, MAX_SCORES // class_count)
    threshold = min(max_threshold, sample.threshold * max_rows // max(1, uniform_count))
    row_count = uniform_count * threshold // sample.threshold
    if row_count < max(1, 2 * len(pilot)):
        return None
    return Bucketing(threshold, row_count * row_length // NONZEROS_PER_BUCKET + 1)


class StreamingRegression:
    """Trains on every row of the buckets, and on the `held_out` rows only after it has scored them."""

    def __init__(
        self, statistics: TrainingStatistics, bins: MultiResolutionBins, data: FullData, held_out: Sample
    ) -> None:
        self._statistics = statistics
        self._data = data
        self._held_out = held_out
        self._feature_groups = get_feature_groups(statistics.spec)
        counts = self._read_training_counts()
        is_text = self._feature_groups.is_text[counts.groups]
        category_value, node_value = get_cell_values(statistics.spec, bins)
        self._space = FeatureSpace(
            bins=bins,
            term_hashes=counts.hashes,
            term_ids=np.arange(len(counts), dtype=np.uint32),
            is_text=np.pad(is_text, (bins.node_count, 1)),  # The last feature stands for all other terms.
            category_value=category_value,
            node_value=node_value,
        )
        idf = compute_idf(counts.frequencies, int(statistics.class_counts.sum()))
        scales = np.where(is_text, idf, np.float32(self._space.category_value))
        self._vocabulary = VocabularyRange.from_hashes(np.pad(counts.hashes, (0, SIMD_WIDTH)), scales)
        self._entries = self._list_entries(counts)

    def fit(self, bucketing: Bucketing, thread_count: int) -> RegressionFit:
        """Train on one thread, in a fixed order, while the others encode the next buckets."""
        read_bucket = self._data.open_buckets(bucketing)

        def encode_bucket(index: int) -> Examples:
            bucket = read_bucket(index % bucketing.bucket_count)
            examples = self._encode_rows(bucket)
            is_held_out = np.isin(
                rehash_conflicting_duplicates(bucket).hashes, self._held_out.hashes, kind="sort"
            )
            return replace(examples, row_weights=examples.row_weights * ~is_held_out)

        trainer = SgdTrainer(self._entries, len(self._statistics.labels))
        step_count = EPOCHS * bucketing.bucket_count
        row_count = 0
        for step, examples in enumerate(map_ordered(encode_bucket, range(step_count), min(thread_count, 3))):
            schedule = build_schedule(examples.row_weights, epochs=1, seed=step)
            trainer.train(examples, schedule, start=step / step_count, end=(step + 1) / step_count)
            row_count += len(examples)
        fold_weights = RegressionWeights(
            self._space, *self._entries[:2], trainer.get_weights(), row_count // EPOCHS
        )
        examples = self._encode_rows(self._held_out)
        trainer.train(examples, build_schedule(examples.row_weights, epochs=1), start=HELD_OUT_PROGRESS)
        return RegressionFit(fold_weights, fold_weights._replace(values=trainer.get_weights()))

    def _read_training_counts(self) -> CountMatrix:
        """Return the frequent terms' totals, as they would be without the held-out rows."""
        totals, min_frequency = self._data.read_frequent_terms(MAX_ENTRIES)
        held_out = count_sample(self._held_out, self._statistics)
        frequencies = totals.frequencies.copy()
        _, indices, held_out_indices = np.intersect1d(
            totals.hashes, held_out.hashes, assume_unique=True, return_indices=True
        )
        frequencies[indices] -= held_out.frequencies[held_out_indices]
        held_out_table = WeightTable.from_counts(held_out, held_out.counts.astype(np.int64))
        counts = totals.counts - held_out_table.look_up(totals)
        is_feature = (frequencies >= min_frequency) & ~self._feature_groups.is_numeric[totals.groups]
        return replace(totals, frequencies=frequencies, counts=counts)[is_feature]

    def _list_entries(self, counts: CountMatrix) -> Entries:
        """Return an entry for every numeric node and class, followed by those of `counts`."""
        node_count = self._space.bins.node_count
        class_count = len(self._statistics.labels)
        # Counts are weighted, so each class gets its fraction of the term's document frequency.
        row_counts = counts.counts * counts.repeat_per_entry(counts.frequencies / counts.totals.clip(1))
        return Entries(
            offsets=compute_offsets(np.full(node_count, class_count), counts.lengths, np.zeros(1, np.int64)),
            classes=np.concatenate(
                [np.tile(np.arange(class_count, dtype=np.uint16), node_count), counts.classes]
            ),
            row_counts=np.concatenate([np.ones(node_count * class_count), row_counts], dtype=np.float32),
            is_text=self._space.is_text,
        )

    def _encode_rows(self, sample: Sample) -> Examples:
        space = self._space
        blocks = []
        for terms in self._feature_groups.extract_terms_for_scoring(sample.rows, None):
            encoded = look_up_terms([self._vocabulary], terms)
            features = np.minimum(encoded.term_ids, len(space.term_ids)) + np.uint32(space.bins.node_count)
            blocks.append(SparseRows(encoded.offsets, features, encoded.values))
            if terms.is_text:
                normalize_rows(blocks[-1])
        if self._statistics.spec.schema.numeric:
            blocks.append(encode_numeric_columns(sample.rows, space.bins, space.node_value))
        return Examples(
            matrix=stack_batches([blocks]),
            classes=find_class_indices(sample.rows.labels, self._statistics.labels),
            row_hashes=sample.hashes,
            row_weights=compute_sample_weights(sample, self._statistics),
        )
