"""Drift detection: whether a batch of predicted rows differs from the version's training data.

Each check requires a shift that is both large and statistically significant, so ordinary runs report nothing.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from nbayes.features.groups import get_feature_groups
from nbayes.features.terms import BIGRAM_GROUP
from nbayes.registry.version import Manifest, ModelVersion
from nbayes.significance import compute_pooled_standard_error, compute_proportion_standard_error

MIN_DRIFT_ROWS = 30
Z_THRESHOLD = 4.0
MIN_CONFIDENCE_DECREASE = 0.1
MIN_UNKNOWN_FRACTION_INCREASE = 0.15
MIN_CLASS_FRACTION_INCREASE = 0.2  # summed over the classes whose increase is significant


def detect_drift(
    version: ModelVersion, term_counts: np.ndarray, predicted_counts: Counter[int], confidence: float
) -> list[str]:
    """Return a message for each type of drift that is detected.

    `term_counts`, of shape (2, n_groups), counts all terms and unknown terms. `predicted_counts` has the rows
    of each class index, and `confidence` is the mean probability of the predicted class.
    """
    row_count = predicted_counts.total()
    if row_count < MIN_DRIFT_ROWS:
        return []
    messages = list(_check_unknown_terms(version.manifest, term_counts, row_count))
    metrics = version.manifest.metrics
    if metrics and metrics.rows >= MIN_DRIFT_ROWS:
        baseline = metrics.confidence
        error = compute_pooled_standard_error(baseline * (1 - baseline) / 2, row_count, metrics.rows)
        if baseline - confidence > max(MIN_CONFIDENCE_DECREASE, Z_THRESHOLD * error):
            messages.append(f"the mean probability is {confidence:.2f}, where {baseline:.2f} is usual")
        messages += _check_class_distribution(version, predicted_counts, metrics.rows)
    return messages


def _check_unknown_terms(manifest: Manifest, term_counts: np.ndarray, row_count: int) -> Iterator[str]:
    groups = get_feature_groups(manifest.spec)
    for group, baseline in enumerate(manifest.unknown_term_fractions):
        total, unknown = term_counts[:, group]
        if group != BIGRAM_GROUP and not groups.is_numeric[group] and total >= MIN_DRIFT_ROWS:
            error = compute_proportion_standard_error(baseline, min(total, row_count), min_variance=0.01)
            if unknown / total - baseline > max(MIN_UNKNOWN_FRACTION_INCREASE, Z_THRESHOLD * error):
                subject = "words" if groups.is_text[group] else f"values of {groups.columns[group]!r}"
                yield f"{unknown / total:.0%} of the {subject} are unknown, where {baseline:.0%} is usual"


def _check_class_distribution(
    version: ModelVersion, predicted_counts: Counter[int], baseline_total: int
) -> Iterator[str]:
    """Compare the predicted classes' fractions with those among the version's held-out predictions."""
    labels = list(version.manifest.class_counts)
    baseline_counts = np.bincount(version.sample_index.predicted, minlength=len(labels))
    counts = np.array([predicted_counts[index] for index in range(len(labels))])
    baseline = baseline_counts / baseline_counts.sum()
    fractions = counts / counts.sum()
    pooled = (baseline_counts + counts) / (baseline_counts.sum() + counts.sum())
    errors = compute_pooled_standard_error(pooled * (1 - pooled), predicted_counts.total(), baseline_total)
    increased = np.flatnonzero(fractions - baseline > Z_THRESHOLD * errors)
    if (fractions - baseline)[increased].sum() > MIN_CLASS_FRACTION_INCREASE:
        details = ", and ".join(
            f"{labels[index]!r} has {fractions[index]:.0%} of the rows, up from {baseline[index]:.0%}"
            for index in increased[np.argsort((baseline - fractions)[increased])[:3]]
        )
        yield f"the mix of classes has changed: {details}"
