"""The tuner of the textbook methods, which only chooses their numeric bins and measures their accuracy."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from nbayes.config.resources import Resources
from nbayes.config.settings import Settings
from nbayes.counts.labels import find_class_indices
from nbayes.counts.matrix import CountMatrix
from nbayes.counts.numeric import NumericCounts
from nbayes.counts.sample import Sample
from nbayes.counts.segments import (
    ALL_HASHES,
    Segment,
    SegmentSum,
    open_segment_sum,
    split_into_blocks,
    write_segment,
)
from nbayes.counts.statistics import CountStatistics
from nbayes.features.numeric import BinEdges, Binning
from nbayes.model.decision_policy import DecisionPolicy
from nbayes.model.dictionary.files import VOCABULARY_FILE, DictionaryFiles, format_shard_name
from nbayes.model.dictionary.writer import write_dictionary_parts
from nbayes.model.methods.base import Hyperparameters
from nbayes.model.methods.factory import create_method
from nbayes.model.methods.training_statistics import TrainingStatistics, compute_quantile_edges
from nbayes.scoring.dictionary import Dictionary
from nbayes.tuning.holdout import (
    MAX_CHUNK_SCORES,
    HeldOutEvaluator,
    HeldOutPredictions,
    TuningResult,
    count_sample,
)
from nbayes.tuning.streaming_regression import FullData

QUANTILE_BINS = 10
MAX_RETAINED_SCORES = 20_000_000  # for choosing thresholds
HELD_OUT_BUILD_ID = "held-out"


class TextbookTuner:
    """Evaluates a textbook method on one held-out fold of the sample."""

    def __init__(
        self,
        statistics: TrainingStatistics,
        sample: Sample,
        settings: Settings,
        numeric_counts: NumericCounts,
    ) -> None:
        self._settings = settings
        self._statistics, edges = _bin_numeric_columns(statistics, numeric_counts)
        alpha = 1.0 if settings.alpha is None else settings.alpha
        self._hyperparameters = Hyperparameters(settings.method, alpha, settings.prior, edges)
        self._rows = np.flatnonzero(sample.is_held_out)
        max_rows = MAX_RETAINED_SCORES // len(statistics.labels)
        if settings.has_targets and len(self._rows) > max_rows:
            self._rows = self._rows[sample.hashes[self._rows] < sample.hashes[self._rows[max_rows]]]
        self._held_out = sample[self._rows]
        self._held_out_counts = count_sample(self._held_out, statistics)
        self.required_terms = self._held_out_counts.hashes

    def fit(self, segment_paths: Sequence[str], full_data: FullData, resources: Resources) -> TuningResult:
        predictions = HeldOutPredictions.concatenate(list(self._predict_chunks(segment_paths, resources)))
        return TuningResult(self._statistics, self._hyperparameters, predictions, choices={})

    def _predict_chunks(
        self, segment_paths: Sequence[str], resources: Resources
    ) -> Iterator[HeldOutPredictions]:
        remaining = self._statistics.subtract_rows(self._held_out)
        if not (len(self._rows) and remaining.class_counts.any()):
            return
        actual = find_class_indices(self._held_out.rows.labels, remaining.labels)
        evaluator = HeldOutEvaluator(self._statistics, DecisionPolicy(), self._settings)
        with tempfile.TemporaryDirectory(prefix="nbayes-") as directory:
            dictionary = build_held_out_dictionary(
                statistics=remaining,
                held_out_counts=self._held_out_counts,
                hyperparameters=self._hyperparameters,
                segment_paths=segment_paths,
                resources=msgspec.structs.replace(resources, scratch_directory=directory),
            )
            encoded = dictionary.encode(self._held_out.rows)
            for chunk, padded_scores in dictionary.scorers[0].iter_score_chunks(encoded, MAX_CHUNK_SCORES):
                yield evaluator.evaluate_scores(
                    rows=self._rows[chunk],
                    scores=padded_scores[:, : len(remaining.labels)],
                    known_counts=encoded.known_counts[chunk],
                    actual=actual[chunk],
                )


def build_held_out_dictionary(
    *,
    statistics: TrainingStatistics,
    held_out_counts: CountMatrix,
    hyperparameters: Hyperparameters,
    segment_paths: Sequence[str],
    resources: Resources,
) -> Dictionary:
    """Return the loaded dictionary of a model without the held-out rows, for the terms in `segment_paths`.

    `statistics` has those rows subtracted from its class counts only, as by `subtract_rows`.
    """
    labels = statistics.labels
    held_out_path = f"{resources.scratch_directory}/held-out"
    write_segment(held_out_path, labels, [split_into_blocks(held_out_counts)])
    remaining = SegmentSum([*map(Segment, segment_paths), Segment(held_out_path, -1)], labels)

    def summarize_counts(counts: CountMatrix) -> CountStatistics:
        return CountStatistics.from_counts(counts, statistics.spec, len(labels))

    # Replace the selected terms' contribution to the statistics with what remains of it.
    count_statistics = CountStatistics.merge(
        [statistics.count_statistics, *remaining.map(summarize_counts, resources.thread_count)],
        list(open_segment_sum(segment_paths, labels).map(summarize_counts, resources.thread_count)),
    )
    method = create_method(replace(statistics, count_statistics=count_statistics), hyperparameters)
    shards = [list(range(len(labels)))]
    paths = write_dictionary_parts(method, remaining, ALL_HASHES, shards, HELD_OUT_BUILD_ID, resources)
    files = DictionaryFiles(
        f"{resources.scratch_directory}/parameters", paths[VOCABULARY_FILE], (paths[format_shard_name(0)],)
    )
    method.compute_parameters().write(files.parameters, HELD_OUT_BUILD_ID)
    return Dictionary(files, resources.memory_bytes).load()


def _bin_numeric_columns(
    statistics: TrainingStatistics, numeric_counts: NumericCounts
) -> tuple[TrainingStatistics, tuple[BinEdges, ...]]:
    """Return `statistics` with its numeric columns as moments or quantile bins, and any bins' edges."""
    if statistics.spec.numeric_encoding == "moments":
        return statistics.replace_numeric_counts(numeric_counts.merge_moments()), ()
    if not statistics.spec.schema.numeric:
        return statistics, ()
    edges = tuple(
        compute_quantile_edges(values, row_counts, QUANTILE_BINS)
        for values, row_counts in numeric_counts.iter_column_histograms()
    )
    return statistics.replace_numeric_counts(numeric_counts.merge_into_bins(Binning(edges))), edges
