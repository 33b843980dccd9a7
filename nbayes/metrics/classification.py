"""Evaluating predictions against the true labels: accuracy, F1, confusions, coverage and calibration."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from nbayes.metrics.curves import Coverage, CurveCounts, LevelMetrics, PrecisionRecallPoint

if TYPE_CHECKING:
    from nbayes.scoring.postprocessing import PostProcessor, Predictions

MIN_METRIC_ROWS = 20  # Training reports no metrics on fewer rows.
MAX_OVERALL_CONFUSIONS = 20
MAX_CLASS_CONFUSIONS = 5  # also kept for each class, both as the actual and as the predicted class
PROBABILITY_BINS = 100
CALIBRATION_BINS = 10
COVERAGE_BINS = (0, 30, 50, 60, 70, 80, 90, 95, 99)  # the probability bins at which coverage is reported


class ClassMetrics(msgspec.Struct, omit_defaults=True):
    label: str
    support: int
    precision: float
    recall: float
    f1: float
    curve: list[PrecisionRecallPoint] = []
    average_precision: float | None = None  # for a binary problem


class Confusion(msgspec.Struct):
    actual: str
    predicted: str
    count: int


class CalibrationBin(msgspec.Struct):
    rows: int
    probability: float
    accuracy: float


class Metrics(msgspec.Struct):
    rows: int
    accuracy: float
    macro_f1: float
    calibration_error: float  # the expected calibration error of the predicted class's probability
    classes: list[ClassMetrics]
    confusions: list[Confusion]  # the most frequent overall and for each class, by descending count
    coverage: list[Coverage]
    calibration: list[CalibrationBin]
    roc_auc: float | None = None  # for a binary problem
    average_precision: float | None = None  # of a binary problem's minority class
    levels: list[LevelMetrics] = []  # if the labels are paths in a taxonomy
    answered: Coverage | None = None  # if there is a minimum probability or a target precision

    @property
    def confidence(self) -> float:
        """The mean probability of the predicted class."""
        return sum(entry.rows * entry.probability for entry in self.calibration) / self.rows


class ConfusionCounts(msgspec.Struct):
    """A sparse confusion matrix and probability histograms, which can be summed and turned into `Metrics`."""

    outcomes: list[tuple[str, str, int]]  # actual label, predicted label, row count
    # Of shape (3, PROBABILITY_BINS): row counts, correct counts and sums of probabilities.
    histogram: list[list[float]]
    curve_counts: CurveCounts = msgspec.field(default_factory=CurveCounts)

    @classmethod
    def from_predictions(
        cls,
        actual_labels: Sequence[str],
        actual: np.ndarray,
        predicted_labels: Sequence[str],
        predicted: np.ndarray,
        probabilities: np.ndarray,
    ) -> "ConfusionCounts":
        """Count top-1 predictions, without curves. The arrays have shape (n_rows,).

        `actual` indexes `actual_labels`, which may have classes that are not in `predicted_labels`.
        """
        class_count = len(predicted_labels)
        keys, inverse, counts = np.unique(
            actual.astype(np.int64) * class_count + predicted, return_inverse=True, return_counts=True
        )
        outcomes = [
            (actual_labels[key // class_count], predicted_labels[key % class_count], count)
            for key, count in zip(keys.tolist(), counts.tolist(), strict=True)
        ]
        is_correct = np.array([outcome[0] == outcome[1] for outcome in outcomes], bool)[inverse]
        bins = (probabilities * PROBABILITY_BINS + 1e-9).astype(np.int64).clip(max=PROBABILITY_BINS - 1)
        histogram = [
            np.bincount(bins, weights, PROBABILITY_BINS).tolist()
            for weights in (np.ones(len(actual)), is_correct, probabilities)
        ]
        return cls(outcomes, histogram)

    @classmethod
    def merge(cls, parts: Sequence["ConfusionCounts"]) -> "ConfusionCounts":
        outcomes = Counter[tuple[str, str]]()
        for part in parts:
            for actual, predicted, count in part.outcomes:
                outcomes[actual, predicted] += count
        return cls(
            outcomes=[(*labels, count) for labels, count in outcomes.items()],
            histogram=sum(
                (np.array(part.histogram) for part in parts), np.zeros((3, PROBABILITY_BINS))
            ).tolist(),
            curve_counts=CurveCounts.merge([part.curve_counts for part in parts]),
        )

    @property
    def row_count(self) -> int:
        return sum(count for _, _, count in self.outcomes)

    def compute_metrics(self, min_probability: float = 0.0) -> Metrics:
        """Return the metrics, with the coverage at `min_probability` if it is set. There must be a row."""
        histogram = np.array(self.histogram)
        row_count = self.row_count
        areas = self.curve_counts.compute_areas()
        classes = self._compute_class_metrics(areas)
        minority_label = min(reversed(classes), key=lambda metrics: metrics.support).label
        average_precision, roc_auc = areas.get(minority_label, (None, None))
        bins = [sums for sums in histogram.reshape(3, CALIBRATION_BINS, -1).sum(axis=2).T.tolist() if sums[0]]
        totals, correct_counts = histogram[:2, ::-1].cumsum(axis=1)[:, ::-1].tolist()  # at or above each bin
        return Metrics(
            rows=row_count,
            accuracy=correct_counts[0] / row_count,
            macro_f1=sum(metrics.f1 for metrics in classes) / len(classes),
            calibration_error=round(
                sum(abs(correct - expected) for _, correct, expected in bins) / row_count, 6
            ),
            classes=classes,
            confusions=self._select_confusions(),
            coverage=[
                Coverage(
                    min_probability=index / PROBABILITY_BINS,
                    coverage=totals[index] / row_count,
                    accuracy=correct_counts[index] / totals[index] if totals[index] else None,
                )
                for index in COVERAGE_BINS
            ],
            calibration=[
                CalibrationBin(int(total), round(expected / total, 6), correct / total)
                for total, correct, expected in bins
            ],
            roc_auc=roc_auc,
            average_precision=average_precision,
            levels=self.curve_counts.compute_level_metrics(),
            answered=self.curve_counts.compute_coverage(row_count, min_probability)
            if min_probability
            else None,
        )

    def _select_confusions(self) -> list[Confusion]:
        errors = [Confusion(*outcome) for outcome in sorted(self.outcomes) if outcome[0] != outcome[1]]
        selected = []
        actual_ranks = Counter[str]()
        predicted_ranks = Counter[str]()
        for rank, error in enumerate(sorted(errors, key=lambda error: -error.count)):
            class_rank = min(actual_ranks[error.actual], predicted_ranks[error.predicted])
            if rank < MAX_OVERALL_CONFUSIONS or class_rank < MAX_CLASS_CONFUSIONS:
                selected.append(error)
            actual_ranks[error.actual] += 1
            predicted_ranks[error.predicted] += 1
        return selected

    def _compute_class_metrics(self, areas: dict[str, tuple[float, float]]) -> list[ClassMetrics]:
        support = Counter[str]()
        predicted_counts = Counter[str]()
        correct_counts = Counter[str]()
        for actual, predicted, count in self.outcomes:
            support[actual] += count
            predicted_counts[predicted] += count
            correct_counts[actual] += count if actual == predicted else 0
        curves = self.curve_counts.compute_curves(support)
        return [
            ClassMetrics(
                label=label,
                support=support[label],
                precision=correct_counts[label] / max(1, predicted_counts[label]),
                recall=correct_counts[label] / max(1, support[label]),
                f1=2 * correct_counts[label] / (support[label] + predicted_counts[label]),
                curve=curves.get(label, []),
                average_precision=areas[label][0] if label in areas else None,
            )
            for label in sorted(support.keys() | predicted_counts.keys())
        ]


def evaluate_predictions(
    post_processor: "PostProcessor",
    predictions: "Predictions",
    *,
    ranked_scores: np.ndarray,
    actual_labels: list[str],
    actual: np.ndarray,
    min_probability: float = 0.0,
) -> ConfusionCounts:
    """Return the confusion counts and curves of `predictions`, whose classes index `post_processor.labels`.

    `ranked_scores`, of shape (n_rows, n_ranks >= 2), has the unshifted scores of `predictions.classes`.
    `actual`, of shape (n_rows,), indexes `actual_labels`.
    """
    counts = ConfusionCounts.from_predictions(
        actual_labels=actual_labels,
        actual=actual,
        predicted_labels=post_processor.labels,
        predicted=predictions.classes[:, 0],
        probabilities=predictions.probabilities[:, 0],
    )
    counts.curve_counts = CurveCounts.from_predictions(
        post_processor,
        predictions,
        margins=ranked_scores[:, 0] - ranked_scores[:, 1],
        actual_labels=actual_labels,
        actual=actual,
        min_probability=min_probability,
    )
    return counts
