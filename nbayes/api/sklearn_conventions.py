"""scikit-learn's conventions for an estimator's input and errors, without depending on scikit-learn.

Its estimator checks match the text of some errors, so those messages copy its wording.
"""

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from nbayes.errors import DataError, SettingError
from nbayes.readers.frames import is_missing


class InvalidInputError(DataError, SettingError, ValueError):
    """An nbayes error that is also the ValueError that scikit-learn expects."""


@contextmanager
def convert_to_value_errors() -> Iterator[None]:
    """Re-raise the block's data, setting and value errors as `InvalidInputError`."""
    try:
        yield
    except (DataError, SettingError, ValueError) as error:
        raise InvalidInputError(str(error)) from None


def make_not_fitted_error() -> Exception:
    """Return an error that is both a `SettingError` and scikit-learn's `NotFittedError`."""
    error_class = type("NotFitted", (SettingError, _get_sklearn_exception("NotFittedError", ValueError)), {})
    return error_class("This NaiveBayes isn't fitted yet: call fit first.")


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def validate_rows(X: Any) -> Any:
    """Return a frame, texts or dicts unchanged, and anything else as a 2-D array or a CSR matrix."""
    if hasattr(X, "columns"):
        return X
    if not is_sparse(X):
        if not hasattr(X, "__len__"):
            X = np.asarray(X) if hasattr(X, "__array__") else list(X)
        first = next((item for item in X if not is_missing(item)), "") if getattr(X, "ndim", 1) == 1 else None
        if isinstance(first, str | Mapping | pa.Scalar):
            return X
        array = np.asarray(X)
        X = np.array(X, object) if array.dtype.kind == "U" else array  # A list's numbers must stay numbers.
    if X.ndim != 2:
        raise DataError(
            f"Expected texts or a 2-D array, not this {X.ndim}-D one. Reshape your data, or join its words."
        )
    if X.dtype.kind == "c":
        raise DataError("Complex data not supported.")
    if not X.shape[1]:
        raise DataError(f"Found 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    X = X.tocsr() if is_sparse(X) else X
    return X.astype(np.float64, copy=False) if X.dtype.kind in "biuf" else X


def validate_labels(y: Any, row_count: int) -> np.ndarray:
    """Return `y` as an array of shape (row_count,), after checking that it holds class labels."""
    if y is None:
        raise DataError("NaiveBayes requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    if labels.shape == (row_count, 1):
        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, _get_sklearn_exception("DataConversionWarning", UserWarning), stacklevel=3)
        labels = labels.ravel()
    if labels.shape != (row_count,):
        raise DataError(f"Expected one label for each of the {row_count:,} rows, not {labels.shape}.")
    if labels.dtype.kind in "fO" and any(is_missing(label) or label in (np.inf, -np.inf) for label in labels):
        raise DataError("Input y contains NaN or infinity, and every row needs a class.")
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise DataError("Unknown label type: continuous. The labels must be classes.")
    return labels


def validate_sample_weight(sample_weight: Any, X: Any) -> np.ndarray:
    """Return `sample_weight` as a float array of shape (n_rows,)."""
    weights = np.asarray(sample_weight, np.float64)
    row_count = X.shape[0] if is_sparse(X) else len(X)
    if weights.shape != (row_count,):
        raise DataError(f"Expected one weight for each of the {row_count:,} rows, not {weights.shape}.")
    return weights


def _get_sklearn_exception(name: str, fallback: type) -> Any:
    """Return the class `name` of `sklearn.exceptions` if that is already imported, or else `fallback`."""
    return getattr(sys.modules.get("sklearn.exceptions"), name, fallback)
