"""Naive Bayes for text and tables. See docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nbayes.errors import NBayesError, Refused

if TYPE_CHECKING:
    from nbayes.api.estimator import NaiveBayes
    from nbayes.api.functions import (
        evaluate,
        export,
        inspect,
        list_versions,
        predict,
        promote,
        purge,
        report,
        rollback,
        suspects,
        train,
    )
    from nbayes.serving.loading import load
    from nbayes.serving.model import Model

__version__ = "0.4.0.dev0"
__all__ = [
    "Model",
    "NBayesError",
    "NaiveBayes",
    "Refused",
    "evaluate",
    "export",
    "inspect",
    "list_versions",
    "load",
    "predict",
    "promote",
    "purge",
    "report",
    "rollback",
    "suspects",
    "train",
]

_MODULE_BY_NAME = {"NaiveBayes": "api.estimator", "Model": "serving.model", "load": "serving.loading"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `nbayes --help` and Airflow's DAG parser never load Numba."""
    if name not in __all__:
        raise AttributeError(f"module 'nbayes' has no attribute {name!r}")
    return getattr(import_module(f"nbayes.{_MODULE_BY_NAME.get(name, 'api.functions')}"), name)
