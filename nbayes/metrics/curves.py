"""Metrics as functions of a probability threshold: precision-recall curves, ROC AUC and coverage."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec
import numpy as np

if TYPE_CHECKING:
    from nbayes.scoring.postprocessing import PostProcessor, Predictions

# Curves use this many top classes of a row, which include every class with a probability of 0.1 or more.
CURVE_RANK_COUNT = 10
THRESHOLDS = np.array([0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])
LOG_ODDS_BINS = 2000  # per unit of asinh(log odds), which ranks the rows of a binary problem

CurveType = Literal["class", "odds", "level", "answered"]
# Curve type, class or level name, bin index, whether the rows are correct, and their count.
HistogramEntry = tuple[CurveType, str, int, bool, int]


class PrecisionRecallPoint(msgspec.Struct):
    """The precision and recall of predicting a class at a probability of at least `min_probability`."""

    min_probability: float
    precision: float
    recall: float


class Coverage(msgspec.Struct):
    """The fraction of rows that are answered at a `min_probability`, and the accuracy on those rows."""

    min_probability: float
    coverage: float
    accuracy: float | None


class LevelMetrics(msgspec.Struct):
    level: int  # 1 is the top of the taxonomy
    accuracy: float
    coverage: list[Coverage]


class CumulativeCount(NamedTuple):
    """The number of rows in a histogram bin or a higher one, and how many of them are correct."""

    bin_index: int
    total: int
    correct: int


def compute_roc_auc(true_positives: np.ndarray, false_positives: np.ndarray) -> float:
    """Return the area under the ROC curve, given cumulative counts from zero by descending threshold."""
    return float(np.trapezoid(true_positives, false_positives) / true_positives[-1] / false_positives[-1])


class CurveCounts(msgspec.Struct):
    """Sparse histograms of correct and incorrect predictions by probability, which can be summed."""

    counts: list[HistogramEntry] = []

    @classmethod
    def from_predictions(
        cls,
        post_processor: "PostProcessor",
        predictions: "Predictions",
        margins: np.ndarray,
        actual_labels: list[str],
        actual: np.ndarray,
        min_probability: float,
    ) -> "CurveCounts":
        """Count predictions. `actual` indexes `actual_labels`, and has shape (n_rows,), as has `margins`:
        the log odds of each row's top class over its second.
        """
        labels = post_processor.labels
        is_correct = post_processor.compare_with_labels(predictions, actual_labels, actual)
        class_indices = {label: index for index, label in enumerate(labels)}
        actual_classes = np.array([class_indices.get(label, -1) for label in actual_labels])[actual, None]
        is_actual = predictions.classes == actual_classes
        lowest_threshold = THRESHOLDS[1] if len(labels) <= CURVE_RANK_COUNT else 1 / CURVE_RANK_COUNT
        mask = predictions.probabilities >= lowest_threshold
        bins = THRESHOLDS.searchsorted(predictions.probabilities[mask], "right") - 1
        counts = [*_build_histogram("class", labels, predictions.classes[mask], bins, is_actual[mask])]
        if len(labels) == 2:
            bins = np.rint(np.arcsinh(margins[:, None] * [1, -1]).clip(-40, 40) * LOG_ODDS_BINS)
            counts += _build_histogram("odds", labels, predictions.classes, bins, is_actual)
        if post_processor.taxonomy:
            levels = np.arange(is_correct.shape[1])
            bins = THRESHOLDS.searchsorted(predictions.level_probabilities, "right") - 1
            counts += _build_histogram(
                "level", [str(level + 1) for level in levels], levels, bins, is_correct
            )
        if min_probability:
            levels = predictions.find_confident_levels(min_probability)
            rows = np.flatnonzero(levels >= 0)
            zeros = np.zeros_like(rows)
            counts += _build_histogram("answered", [""], zeros, zeros, is_correct[rows, levels[rows]])
        return cls(counts)

    @classmethod
    def merge(cls, parts: Sequence["CurveCounts"]) -> "CurveCounts":
        sums = Counter[tuple[CurveType, str, int, bool]]()
        for part in parts:
            for entry in part.counts:
                sums[entry[:-1]] += entry[-1]
        return cls([(*key, count) for key, count in sums.items()])

    def compute_curves(self, support: dict[str, int]) -> dict[str, list[PrecisionRecallPoint]]:
        """Return the precision-recall curve of each class that has rows in `support`."""
        return {
            label: [
                PrecisionRecallPoint(
                    min_probability=THRESHOLDS[bin_index].item(),
                    precision=round(correct / total, 4),
                    recall=round(correct / support[label], 4),
                )
                for bin_index, total, correct in reversed(points)
            ]
            for label, points in self._accumulate_counts("class").items()
            if support.get(label)
        }

    def compute_areas(self) -> dict[str, tuple[float, float]]:
        """Return each class's average precision and ROC AUC, for a binary problem only."""
        areas = {}
        for label, points in self._accumulate_counts("odds").items():
            _, total, correct = np.array([(0, 0, 0), *points], np.float64).T
            if 0 < correct[-1] < total[-1]:
                average_precision = float((np.diff(correct) * correct[1:] / total[1:]).sum() / correct[-1])
                areas[label] = (
                    round(average_precision, 6),
                    round(compute_roc_auc(correct, total - correct), 6),
                )
        return areas

    def compute_level_metrics(self) -> list[LevelMetrics]:
        """Return the accuracy and coverage at each level of the taxonomy, from the top."""
        levels = []
        for name, points in self._accumulate_counts("level").items():
            overall = points[-1]
            coverage = [
                Coverage(THRESHOLDS[bin_index].item(), total / overall.total, correct / total)
                for bin_index, total, correct in reversed(points)
            ]
            levels.append(LevelMetrics(int(name), overall.correct / overall.total, coverage))
        return sorted(levels, key=lambda metrics: metrics.level)

    def compute_coverage(self, row_count: int, min_probability: float) -> Coverage:
        """Return the coverage at the `min_probability` that the predictions were counted with."""
        _, total, correct = self._accumulate_counts("answered").get("", [CumulativeCount(0, 0, 0)])[-1]
        return Coverage(min_probability, total / row_count, correct / total if total else None)

    def _accumulate_counts(self, curve_type: CurveType) -> dict[str, list[CumulativeCount]]:
        """Return the cumulative counts of each class or level, from its highest bin to its lowest."""
        points = defaultdict[str, dict[int, CumulativeCount]](dict)
        entries = sorted((entry for entry in self.counts if entry[0] == curve_type), reverse=True)
        for _, name, bin_index, is_correct, count in entries:
            _, total, correct = next(reversed(points[name].values()), (0, 0, 0))
            correct += count if is_correct else 0
            points[name][bin_index] = CumulativeCount(bin_index, total + count, correct)
        return {name: list(points_by_bin.values()) for name, points_by_bin in points.items()}


def _build_histogram(
    curve_type: CurveType,
    names: Sequence[str],
    name_indices: np.ndarray,
    bins: np.ndarray,
    is_correct: np.ndarray,
) -> Iterator[HistogramEntry]:
    # A key packs the name index, 20 bits of bin index (offset, as it may be negative) and `is_correct`.
    keys = (name_indices.astype(np.int64) << 21) + (bins.astype(np.int64) + (1 << 19) << 1) + is_correct
    unique_keys, counts = np.unique(keys, return_counts=True)
    for key, count in zip(unique_keys.tolist(), counts.tolist(), strict=True):
        yield curve_type, names[key >> 21], (key >> 1 & 0xFFFFF) - (1 << 19), bool(key & 1), count
