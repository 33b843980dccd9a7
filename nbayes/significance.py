"""Standard errors, confidence intervals and significance tests. Every test is one-sided."""

import math
from statistics import NormalDist
from typing import Any

Z_SCORE_99 = NormalDist().inv_cdf(0.99)


def compute_proportion_standard_error(proportion: float, total: int, min_variance: float = 0.0) -> float:
    """Return the standard error of a `proportion` of `total` trials.

    `min_variance` is a floor on one trial's variance, which is otherwise zero for a proportion of 0 or 1.
    """
    return math.sqrt(max(proportion * (1 - proportion), min_variance) / total)


def compute_pooled_standard_error(variance: Any, total: int, other_total: int) -> Any:
    """Return the standard error of the difference of two sample means. `variance` is a float or an array."""
    return (variance * (1 / total + 1 / other_total)) ** 0.5


def compute_auc_standard_error(auc: float, null_standard_error: float) -> float:
    """Return an AUC's approximate standard error, given that at chance level. It shrinks as `auc` nears 1."""
    return null_standard_error * math.sqrt(max(0.1, 4 * auc * (1 - auc)))


def compute_wilson_lower_bound(correct: int, total: int) -> float:
    """Return the lower bound of the 99% one-sided Wilson interval of the proportion `correct / total`."""
    if not correct:
        return 0.0
    half_width = Z_SCORE_99 * math.sqrt(correct * (total - correct) / total + Z_SCORE_99**2 / 4)
    return (correct + Z_SCORE_99**2 / 2 - half_width) / (total + Z_SCORE_99**2)


def compute_agresti_coull_margin(proportion: float, total: int) -> float:
    """Return the half-width of the 95% Agresti-Coull interval, which is positive even at 0 and 1."""
    return 1.96 * compute_proportion_standard_error((proportion * total + 2) / (total + 4), total + 4)


def compute_difference_z_score(
    difference: float, standard_error: float, other_standard_error: float, min_standard_error: float = 0.0
) -> float:
    """Return the z-score of the `difference` between two independent estimates."""
    return difference / max(math.hypot(standard_error, other_standard_error), min_standard_error)


def compute_two_proportion_z_score(
    baseline_correct: int, baseline_total: int, correct: int, total: int
) -> float:
    """Return the z-score of a proportion's decrease from its baseline, with Yates's continuity correction."""
    if not (total and baseline_total):
        return 0.0
    pooled = (baseline_correct + correct) / (baseline_total + total)
    decrease = baseline_correct / baseline_total - correct / total - (1 / baseline_total + 1 / total) / 2
    return decrease / compute_pooled_standard_error(max(pooled * (1 - pooled), 1e-9), baseline_total, total)


def run_sign_test(count: int, other_count: int, z_threshold: float, min_ratio: float = 1.0) -> bool:
    """Return whether `count` significantly exceeds `min_ratio * other_count`.

    On the two counts of discordant pairs, this is McNemar's test.
    """
    return count > min_ratio * other_count + z_threshold * math.sqrt(count + other_count)


def run_poisson_test(count: int, expected_count: float, z_threshold: float) -> bool:
    """Return whether `count` significantly exceeds a Poisson mean of `expected_count`."""
    return count > expected_count + z_threshold * math.sqrt(expected_count)
