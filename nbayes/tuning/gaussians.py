"""The auto method's Gaussian component. Where classes occupy ranges, it finds boundaries that bins miss."""

from typing import NamedTuple

import numpy as np

from nbayes.model.methods.gaussian import (
    MAX_DEVIATION,
    compute_gaussian_features,
    compute_log_density_coefficients,
)

MAX_TRAINING_VALUES = 2_000_000
SHRINKAGE = 0.1  # pseudo-rows with the median class's variance, so that a constant class has a variance


class GaussianScorer(NamedTuple):
    """A normal distribution for each column and class. `Ensemble` reads the fields by name."""

    centers: np.ndarray
    limits: np.ndarray  # shape (2, n_columns): the minimum and maximum, to which values are clipped
    coefficients: np.ndarray  # shape (3 * n_columns, n_classes): on 1, z and z², with z = value - center

    @classmethod
    def fit(cls, values: np.ndarray, classes: np.ndarray, class_count: int) -> "GaussianScorer":
        """Return the scorer for `values`, of shape (n_rows, n_columns), with NaN for a missing value."""
        column_count = values.shape[1]
        values = values[: MAX_TRAINING_VALUES // column_count].clip(
            -float(MAX_DEVIATION), float(MAX_DEVIATION)
        )
        is_present = ~np.isnan(values)
        limits = np.nan_to_num([extremum.reduce(values, initial=np.nan) for extremum in (np.fmin, np.fmax)])
        centers = np.nansum(values, axis=0) / is_present.sum(axis=0).clip(1)
        centered = (values - centers)[is_present]
        indices = (np.arange(column_count) * class_count + classes[: len(values), None])[is_present]

        def sum_by_column_and_class(weights: np.ndarray | None) -> np.ndarray:
            return np.bincount(indices, weights, column_count * class_count).reshape(
                column_count, class_count
            )

        counts = sum_by_column_and_class(None)
        means = sum_by_column_and_class(centered) / counts.clip(1)
        squared_errors = sum_by_column_and_class((centered - means.flat[indices]) ** 2)
        column_variances = sum_by_column_and_class(centered**2).sum(axis=1, keepdims=True)
        column_variances = column_variances / counts.sum(axis=1, keepdims=True).clip(1)
        variances = _shrink_variances(squared_errors, counts, column_variances)
        coefficients = compute_log_density_coefficients(means, variances, normalized=False)
        return cls(centers, limits, coefficients - coefficients.mean(axis=1, keepdims=True))

    def compute_scores(self, values: np.ndarray) -> np.ndarray:
        """Return the log densities, up to a constant per row, of shape (n_rows, n_classes)."""
        features = compute_gaussian_features(values.clip(*self.limits), self.centers).reshape(len(values), -1)
        return np.einsum("rf,fc->rc", features, self.coefficients)


def _shrink_variances(
    squared_errors: np.ndarray, counts: np.ndarray, column_variances: np.ndarray
) -> np.ndarray:
    """Return positive variances, of shape (n_columns, n_classes). A class of few rows gets its column's."""
    estimates = np.where(counts > 1, squared_errors / counts.clip(1), column_variances)
    medians = np.median(estimates, axis=1, keepdims=True)
    variances = np.where(
        counts > 2, (squared_errors + SHRINKAGE * medians) / counts.clip(1), column_variances
    )
    return variances + 1e-6 * column_variances + (column_variances < 1e-200)  # A constant column gets 1.
