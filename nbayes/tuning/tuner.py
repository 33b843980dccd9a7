"""The tuner interface and its factory."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from nbayes.config.resources import Resources
from nbayes.config.settings import Settings
from nbayes.counts.numeric import NumericCounts
from nbayes.counts.sample import Sample, SampleSize
from nbayes.model.methods.training_statistics import TrainingStatistics
from nbayes.tuning.auto import AutoTuner
from nbayes.tuning.holdout import TuningResult
from nbayes.tuning.streaming_regression import FullData
from nbayes.tuning.textbook import TextbookTuner

TUNING_SAMPLE_SIZE = SampleSize(max_rows=100_000, max_bytes=32 << 20)
VALIDATION_SAMPLE_SIZE = SampleSize(max_rows=10_000, max_bytes=8 << 20)  # if accuracy is only measured


class Tuner(Protocol):
    """Chooses and evaluates hyperparameters. It launches no job: the pipeline fetches `required_terms`."""

    required_terms: np.ndarray  # the sorted hashes of the held-out rows' terms

    def fit(self, segment_paths: Sequence[str], full_data: FullData, resources: Resources) -> TuningResult:
        """Return the tuning result, given segments that hold the total counts of `required_terms`."""


def get_sample_size(settings: Settings) -> SampleSize:
    return TUNING_SAMPLE_SIZE if settings.method == "auto" or settings.has_targets else VALIDATION_SAMPLE_SIZE


def create_tuner(
    statistics: TrainingStatistics, sample: Sample, settings: Settings, numeric_counts: NumericCounts
) -> Tuner:
    tuner_class = AutoTuner if settings.method == "auto" else TextbookTuner
    return tuner_class(statistics, sample, settings, numeric_counts)
