"""Gaussian log densities, as coefficients on the powers 1, z and z² of a centered value z = x - center."""

from dataclasses import replace

import numpy as np

from nbayes.counts.moments import ExactSums
from nbayes.model.methods.training_statistics import TrainingStatistics
from nbayes.model.parameters import Parameters

VARIANCE_SMOOTHING = 1e-9  # a fraction of the largest column variance, as in scikit-learn
MAX_DEVIATION = 10**100  # from the center; the square of a larger one might overflow


def compute_log_density_coefficients(
    means: np.ndarray, variances: np.ndarray, *, normalized: bool = True
) -> np.ndarray:
    """Return the coefficients of normal log densities, of shape (3 * n_columns, n_classes).

    `means` (of z) and `variances` have shape (n_columns, n_classes). Unless `normalized`, the constant
    -log(2π) / 2 is omitted.
    """
    log_variances = np.log(2 * np.pi * variances if normalized else variances)
    constants = -0.5 * (log_variances + means**2 / variances)
    return np.stack([constants, means / variances, -0.5 / variances], axis=1).reshape(-1, means.shape[1])


def add_gaussian_parameters(parameters: Parameters, statistics: TrainingStatistics) -> Parameters:
    """Return `parameters` with a normal distribution fitted to each numeric column and class.

    The moments are exact integers, so a large offset causes no cancellation error.
    """
    exact_sums = ExactSums.from_counts(
        [statistics.count_statistics.numeric_counts], statistics.spec, len(statistics.labels)
    )
    scales = exact_sums.scales[:, None]
    column_sums = exact_sums.sums.sum(axis=2, keepdims=True)
    # A class without a value in a column gets the moments of the whole column.
    class_sums = np.where(exact_sums.sums[:, :1] > 0, exact_sums.sums, column_sums)
    centers = (column_sums[:, 1] / (np.maximum(column_sums[:, 0], 1) * scales)).astype(np.float64)
    column_variances = _compute_variances(column_sums, scales)
    smoothing = VARIANCE_SMOOTHING * column_variances.max() or VARIANCE_SMOOTHING

    numerators, denominators = np.frompyfunc(float.as_integer_ratio, 1, 2)(centers)
    divisors = np.maximum(class_sums[:, 0], 1) * scales
    means = _divide_integers(
        class_sums[:, 1] * denominators - numerators * divisors, denominators * divisors, MAX_DEVIATION
    )
    coefficients = compute_log_density_coefficients(means, _compute_variances(class_sums, scales) + smoothing)
    coefficients[np.repeat(column_variances == 0, 3)] = 0  # A constant column favors no class.
    return replace(
        parameters, centers=centers[:, 0], coefficients=np.vstack([parameters.coefficients, coefficients])
    )


def compute_gaussian_features(values: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return 1, z and z² for every value, of shape (n_rows, n_columns, 3). A missing value gets zeros."""
    is_present = ~np.isnan(values)
    centered = np.where(is_present, values - centers, 0).clip(-float(MAX_DEVIATION), float(MAX_DEVIATION))
    return np.stack([is_present, centered, centered * centered], axis=2)


def _compute_variances(sums: np.ndarray, scales: np.ndarray) -> np.ndarray:
    counts, totals, squares = sums.swapaxes(0, 1)
    return _divide_integers(
        squares * counts - totals * totals, (np.maximum(counts, 1) * scales) ** 2, MAX_DEVIATION**3
    )


def _divide_integers(dividends: np.ndarray, divisors: np.ndarray, limit: int) -> np.ndarray:
    """Divide arbitrary-precision integers into floats within ±limit. Python rounds the result correctly."""
    return (dividends.clip(-limit * divisors, limit * divisors) / divisors).astype(np.float64)
