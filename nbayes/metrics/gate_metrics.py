"""The summary of held-out metrics that the promotion gate compares between versions."""

import math

import msgspec
import numpy as np

from nbayes.metrics.classification import Metrics
from nbayes.metrics.curves import compute_roc_auc

MAX_COMPARED_CLASSES = 40  # the largest classes


class MacroAuc(msgspec.Struct, rename={"standard_error": "error"}):
    """A weighted mean of the classes' one-vs-rest ROC AUC. Chance level is 0.5, whatever the class sizes."""

    auc: float
    standard_error: float  # at chance level

    @classmethod
    def from_scores(cls, scores: np.ndarray, actual: np.ndarray) -> "MacroAuc | None":
        """Return the AUC of `scores`, of shape (n_rows, n_classes), or None if it is undefined.

        `actual` is the column of each row's class, or -1 if it has no column.
        """
        classes, support = np.unique(actual[actual >= 0], return_counts=True)
        weights = support * (1 - support / len(actual))  # proportional to the positive-negative pairs
        if not weights.any():
            return None
        areas = []
        for column in classes:
            ranks = np.unique(-scores[:, column], return_inverse=True)[1] + 1
            true_positives = np.bincount(ranks, actual == column).cumsum()
            areas.append(compute_roc_auc(true_positives, np.bincount(ranks).cumsum() - true_positives))
        variance = len(classes) / max(1, len(classes) - 1) / 12 / weights.sum()
        return cls(float(np.average(areas, weights=weights)), math.sqrt(variance))


class GateMetrics(msgspec.Struct, rename={"macro_auc": "separation"}):
    """A version's metrics on held-out rows, which are stored in its manifest and in the promotion log."""

    rows: int
    accuracy: float
    classes: dict[str, tuple[int, int, int]]  # label → support, predicted count, correct count
    # Format 1 has neither of these.
    log_loss: tuple[float, float] | None = None  # the mean and its standard error
    macro_auc: MacroAuc | None = None

    @classmethod
    def from_metrics(cls, metrics: Metrics) -> "GateMetrics":
        classes = {}
        for class_metrics in sorted(metrics.classes, key=lambda entry: -entry.support)[:MAX_COMPARED_CLASSES]:
            correct = round(class_metrics.recall * class_metrics.support)
            predicted = round(correct / class_metrics.precision) if correct else 0
            classes[class_metrics.label] = class_metrics.support, predicted, correct
        return cls(metrics.rows, metrics.accuracy, classes)
