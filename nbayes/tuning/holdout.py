"""Hold-out evaluation that costs the served model no training rows.

The served model is trained on every row. The held-out rows are scored with their own counts subtracted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from nbayes.config.settings import Settings
from nbayes.counts.counter import TermCounter
from nbayes.counts.labels import find_class_indices
from nbayes.counts.matrix import Addend, CountMatrix, sum_counts
from nbayes.counts.sample import Sample
from nbayes.metrics.classification import MIN_METRIC_ROWS, ConfusionCounts, Metrics, evaluate_predictions
from nbayes.metrics.curves import CURVE_RANK_COUNT
from nbayes.metrics.gate_metrics import MAX_COMPARED_CLASSES, GateMetrics, MacroAuc
from nbayes.model.decision_policy import DecisionPolicy
from nbayes.model.methods.base import Hyperparameters
from nbayes.model.methods.training_statistics import TrainingStatistics
from nbayes.scoring.postprocessing import PostProcessor

BATCH_BYTES = 1 << 19
MAX_CHUNK_SCORES = 1_000_000  # Converting scores to probabilities makes several copies of them.
MAX_ROW_LOSS = 7.0  # The textbook methods are overconfident, so one row could dominate the mean.


@dataclass(frozen=True)
class HeldOutPredictions:
    """Predictions for rows of the sample, each by a model that was trained on no duplicate of the row."""

    rows: np.ndarray  # indices in the sample
    predicted: np.ndarray
    losses: np.ndarray  # each row's log loss
    log_probabilities: np.ndarray  # of the largest classes; shape (n_rows, <= MAX_COMPARED_CLASSES)
    actual_columns: np.ndarray  # the true class's column in `log_probabilities`, or -1
    scores: np.ndarray  # shape (n_rows, n_classes) if there are targets to choose thresholds for, else empty
    has_known_terms: np.ndarray
    confusion_counts: ConfusionCounts  # of distinct rows, so that a frequent duplicate doesn't dominate

    @classmethod
    def concatenate(cls, parts: Sequence["HeldOutPredictions"]) -> "HeldOutPredictions":
        array_names = [name for name in cls.__dataclass_fields__ if name != "confusion_counts"]
        arrays = {
            name: np.concatenate([getattr(part, name) for part in parts] or [np.empty(0, np.int64)])
            for name in array_names
        }
        return cls(
            **arrays, confusion_counts=ConfusionCounts.merge([part.confusion_counts for part in parts])
        )

    def compute_metrics(self) -> Metrics | None:
        """Return the metrics, or None if there are fewer than MIN_METRIC_ROWS rows."""
        return self.confusion_counts.compute_metrics() if len(self.rows) >= MIN_METRIC_ROWS else None

    def compute_gate_metrics(self, metrics: Metrics) -> GateMetrics:
        return msgspec.structs.replace(
            GateMetrics.from_metrics(metrics),
            log_loss=(float(self.losses.mean()), float(self.losses.std() / len(self.losses) ** 0.5)),
            macro_auc=MacroAuc.from_scores(self.log_probabilities, self.actual_columns),
        )


class HeldOutEvaluator:
    """Turns held-out rows' scores into `HeldOutPredictions`, with the same post-processing as serving."""

    def __init__(self, statistics: TrainingStatistics, policy: DecisionPolicy, settings: Settings) -> None:
        policy = msgspec.structs.replace(policy, levels=settings.levels)
        self._post_processor = PostProcessor(statistics.labels, policy)
        self._keeps_scores = settings.has_targets
        self._largest_classes = np.argsort(-statistics.class_counts, kind="stable")[:MAX_COMPARED_CLASSES]
        self._class_columns = np.full(len(statistics.labels), -1)
        self._class_columns[self._largest_classes] = range(len(self._largest_classes))

    def evaluate_scores(
        self, rows: np.ndarray, scores: np.ndarray, known_counts: np.ndarray, actual: np.ndarray
    ) -> HeldOutPredictions:
        """Return the predictions for the sample's `rows`, given `scores` of shape (n_rows, n_classes).

        `known_counts` is each row's number of known terms, and `actual` its class index.
        """
        if len(rows) > 1 and scores.size > MAX_CHUNK_SCORES:
            halves = (slice(len(rows) // 2), slice(len(rows) // 2, None))
            return HeldOutPredictions.concatenate(
                [
                    self.evaluate_scores(rows[half], scores[half], known_counts[half], actual[half])
                    for half in halves
                ]
            )
        predictions = self._post_processor.predict_from_scores(scores, CURVE_RANK_COUNT, known_counts)
        log_probabilities = self._post_processor.compute_log_probabilities(scores, known_counts)
        return HeldOutPredictions(
            rows=rows,
            predicted=predictions.classes[:, 0].astype(np.int64),
            losses=np.minimum(-log_probabilities[np.arange(len(rows)), actual], MAX_ROW_LOSS),
            log_probabilities=log_probabilities[:, self._largest_classes],
            actual_columns=self._class_columns[actual],
            scores=scores if self._keeps_scores else scores[:0].copy(),
            has_known_terms=known_counts > 0,
            confusion_counts=evaluate_predictions(
                self._post_processor,
                predictions,
                ranked_scores=np.take_along_axis(scores, predictions.classes[:, :2], axis=1),
                actual_labels=self._post_processor.labels,
                actual=actual,
            ),
        )


class TuningResult(NamedTuple):
    """A tuner's result: the hyperparameters, and their predictions for the held-out rows."""

    training_statistics: TrainingStatistics  # with the numeric columns' counts as the method needs them
    hyperparameters: Hyperparameters
    held_out: HeldOutPredictions
    choices: dict[str, Any]  # a description of what tuning chose, which `inspect` shows
    decision_policy: DecisionPolicy = DecisionPolicy()


def split_into_batches(sample: Sample, rows: np.ndarray) -> list[np.ndarray]:
    """Return `rows`, which index `sample`, in consecutive batches of about BATCH_BYTES."""
    return np.split(rows, np.flatnonzero(np.diff(np.cumsum(sample.rows.sizes[rows]) // BATCH_BYTES)) + 1)


def count_sample(
    sample: Sample, statistics: TrainingStatistics, only_char_ngrams: bool = False
) -> CountMatrix:
    """Return what the rows of `sample`, with all their duplicates, contribute to the total counts."""
    classes = find_class_indices(sample.rows.labels, statistics.labels)
    addends = []
    # A row is counted once for each set bit of its duplicate count.
    for bit in range(int(sample.duplicate_counts.max(initial=0)).bit_length()):
        counter = TermCounter(statistics.spec, 0)
        for rows in split_into_batches(sample, np.flatnonzero(sample.duplicate_counts >> bit & 1)):
            counter.add(sample.rows[rows], classes[rows], only_char_ngrams)
        addends.append(Addend(counter.to_counts(np.arange(len(statistics.labels))), 1 << bit))
    return sum_counts(addends)
