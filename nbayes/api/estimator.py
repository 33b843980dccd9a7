"""An estimator that follows scikit-learn's conventions without depending on it."""

import inspect
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nbayes import storage
from nbayes.api.sklearn_conventions import (
    InvalidInputError,
    convert_to_value_errors,
    is_sparse,
    make_not_fitted_error,
    validate_labels,
    validate_rows,
    validate_sample_weight,
)
from nbayes.config.settings import Settings, parse_settings
from nbayes.errors import DataError, SettingError
from nbayes.features.sparse_matrix import infer_matrix_spec, serialize_matrix_rows
from nbayes.features.terms import MatrixSpec
from nbayes.native.strings import StringArray
from nbayes.pipeline.run import run_training
from nbayes.readers.frames import convert_to_texts_or_table
from nbayes.readers.sources.factory import open_source
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.version import INPUTS_FILE, MANIFEST_FILE
from nbayes.schema.normalization import normalize_labels
from nbayes.schema.values import format_value
from nbayes.serving.model import Model

LABEL_COLUMN = "nbayes class"
WEIGHT_COLUMN = "nbayes weight"


class NaiveBayes:
    """A classifier of texts, DataFrames, 2-D arrays or sparse matrices, trained as by `nbayes train`."""

    def __init__(
        self,
        method: str = "auto",
        *,
        alpha: float | None = None,
        prior: str | Mapping[Any, float] = "empirical",
        text: Sequence[str] = (),
        categorical: Sequence[str] = (),
        numeric: Sequence[str] = (),
        ignore: Sequence[str] = (),
    ) -> None:
        self.method = method
        self.alpha = alpha
        self.prior = prior
        self.text = text
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows `X` with `y` and `sample_weight` of shape (n_rows,), and return self."""
        with convert_to_value_errors():
            X = validate_rows(X)
            weights = None if sample_weight is None else validate_sample_weight(sample_weight, X)
            features, matrix, input_settings = self._convert_to_table(X, weights)
            classes, class_indices = np.unique(validate_labels(y, len(features)), return_inverse=True)
            labels = _make_labels(classes)
            table = features.append_column(
                LABEL_COLUMN, StringArray.from_list(labels)[class_indices].to_arrow()
            )
            if weights is not None:
                table = table.append_column(WEIGHT_COLUMN, pa.array(weights))
                input_settings["weight"] = WEIGHT_COLUMN
            self._train_model(
                table, matrix, parse_settings(self._build_settings(classes, labels) | input_settings)
            )
        self.classes_ = classes
        # The model sorts its classes as text, and omits those whose total weight is zero.
        model_indices = {label: index for index, label in enumerate(self.model_.classes)}
        self._model_class_indices = [model_indices.get(label, -1) for label in labels]
        self._record_features(X, features.column_names)
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return log probabilities of shape (n_rows, n_classes), with columns in the order of `classes_`."""
        if not self.__sklearn_is_fitted__():
            raise make_not_fitted_error()
        with convert_to_value_errors():
            X = validate_rows(X)
            rows = self._name_array_columns(X) if isinstance(X, np.ndarray) or is_sparse(X) else X
            # Index -1, of a class that the model omits, selects the padding.
            padded = np.pad(self.model_.predict_log_proba(rows), ((0, 0), (0, 1)), constant_values=-np.inf)
            return padded[:, self._model_class_indices]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_rows, n_classes), with columns in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable classes, of shape (n_rows,)."""
        class_indices = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on `X` and `y`, weighted by `sample_weight`."""
        return float(np.average(self.predict(X) == np.ravel(y), weights=sample_weight))

    def save(self, model: storage.Path) -> int:
        """Store and promote a version in the directory `model`, which may be new. Return its number."""
        if not self.__sklearn_is_fitted__():
            raise make_not_fitted_error()
        registry = ModelRegistry(model)
        registry.initialize(storage.EVERYONE)
        with tempfile.TemporaryDirectory(prefix="nbayes-") as directory:
            paths = {name: f"{directory}/{name}" for name in self._file_contents}
            for name, path in paths.items():
                Path(path).write_bytes(self._file_contents[name])
            version = registry.add_version(
                paths, self._inputs, self._manifest, storage.EVERYONE, lambda _: None
            )
        return registry.promote(version.number).number

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters by name. There is no nested estimator for `deep` to affect."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Set constructor parameters, and return self."""
        if unknown_names := params.keys() - self.get_params().keys():
            raise InvalidInputError(f"Unknown setting {min(unknown_names)!r}.")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = type(self)().get_params()
        arguments = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name])
        )
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(sparse=True, string=True, allow_nan=True),
        )

    def _train_model(self, table: pa.Table, matrix: MatrixSpec | None, settings: Settings) -> None:
        """Train in a temporary registry, and keep the version's files in memory for `save`."""
        with open_source(table, matrix) as source, tempfile.TemporaryDirectory(prefix="nbayes-") as directory:
            run = run_training(source, directory, settings)
            run.raise_error()
            version = run.training.registry.get_version(run.result.version)
            self.model_ = Model(version)
            self._inputs = version.inputs
            self._manifest = version.manifest
            self._file_contents = {
                file.name: file.read_bytes()
                for file in Path(version.directory).iterdir()
                if file.name not in (INPUTS_FILE, MANIFEST_FILE)
            }

    def _record_features(self, X: Any, column_names: list[str]) -> None:
        """Set scikit-learn's feature attributes that apply to `X`, and clear those of an earlier fit."""
        self._column_names = column_names
        for name in ("n_features_in_", "feature_names_in_"):
            vars(self).pop(name, None)
        if len(getattr(X, "shape", ())) == 2:
            self.n_features_in_ = X.shape[1]
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(column_names, object)

    def _convert_to_table(
        self, X: Any, weights: np.ndarray | None
    ) -> tuple[pa.Table, MatrixSpec | None, dict[str, Any]]:
        """Return `X` as a table, its spec if it is a count matrix, and the settings that its type implies."""
        if is_sparse(X) and self.method not in ("gaussian", "categorical"):
            matrix = infer_matrix_spec(X, weights)
            method = "multinomial" if self.method == "auto" else self.method
            return pa.table({"text": serialize_matrix_rows(X, matrix).to_arrow()}), matrix, {"method": method}
        if hasattr(X, "columns") and hasattr(X, "reset_index"):
            X = X.reset_index(drop=True)  # In scikit-learn, the index is not a feature.
        rows = convert_to_texts_or_table(X.toarray() if is_sparse(X) else X)
        if isinstance(rows, list):
            return pa.table({"text": StringArray.from_list(rows).to_arrow()}), None, {"text": "text"}
        if getattr(X, "dtype", None) != np.float64 or self.method == "categorical":
            return rows, None, {}
        # An array's other columns are numeric, even if inference would take a sequential one for an id.
        declared = {*self.text, *self.categorical, *self.ignore}
        return rows, None, {"numeric": [name for name in rows.column_names if name not in declared]}

    def _name_array_columns(self, X: Any) -> Any:
        """Return an array as the model's input, with its columns matched by position to those of `fit`."""
        if X.ndim == 1:
            return X
        if X.shape[1] != (feature_count := getattr(self, "n_features_in_", len(self._column_names))):
            raise DataError(
                f"X has {X.shape[1]} features, but NaiveBayes is expecting {feature_count} features as input."
            )
        if self.model_.matrix:
            return X
        table: Any = convert_to_texts_or_table(X.toarray() if is_sparse(X) else X)
        return table.rename_columns(self._column_names)

    def _build_settings(self, classes: np.ndarray, labels: list[str]) -> dict[str, Any]:
        settings = self.get_params() | {"label": LABEL_COLUMN, "max_rejected": 0, "shards": 1, "gate": False}
        if isinstance(self.prior, Mapping):
            if set(self.prior) != set(classes.tolist()):
                raise SettingError(
                    "give a weight for each class, and for no other.", setting="prior", value=self.prior
                )
            settings["prior"] = {
                label: float(self.prior[value]) for label, value in zip(labels, classes.tolist(), strict=True)
            }
        return settings | {"alpha": None if self.alpha is None else float(self.alpha)}


def _make_labels(classes: np.ndarray) -> list[str]:
    """Return the classes as labels, quoting those that normalization would drop or merge, such as NULL."""
    texts = list(map(format_value, classes.tolist()))
    labels = normalize_labels(StringArray.from_list(texts)).to_list()
    label_counts = Counter(labels)
    return [
        label if label and (text == label or label_counts[label] == 1) else ascii(text)
        for text, label in zip(texts, labels, strict=True)
    ]
