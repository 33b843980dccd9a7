"""An in-memory model for services and notebooks. It calls the scoring kernels directly, without jobs."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nbayes.config.settings import parse_settings
from nbayes.errors import DataError
from nbayes.features.sparse_matrix import serialize_matrix_rows
from nbayes.messages import get_logger
from nbayes.model.dictionary.files import PreloadedFiles
from nbayes.native.strings import StringArray
from nbayes.output.formatter import OutputColumns, PredictionFormatter, column_to_lists
from nbayes.readers.frames import convert_to_texts_or_table
from nbayes.registry.version import ModelVersion
from nbayes.schema.batch import Batch
from nbayes.scoring.dictionary import Dictionary
from nbayes.serving.inputs import collect_records, iter_table_batches, iter_text_batches

log = get_logger(__name__)


class Model:
    """An in-memory model version. It is thread-safe and picklable.

    The `data` of its methods is a sequence of texts, a DataFrame, an Arrow table or a list of dicts.
    `ignore` names columns to treat as missing.
    """

    def __init__(self, version: ModelVersion, files: PreloadedFiles | None = None) -> None:
        self._stored_version = version
        self._created = version.manifest.created
        self._files = files or version.dictionary_files.preload()
        self._dictionary = Dictionary(version.dictionary_files, preloaded=self._files).load()
        # Caching a bound method would make a reference cycle, which keeps a discarded model in memory.
        self._get_formatter = lru_cache(16)(partial(_create_formatter, self._dictionary))
        parameters = self._dictionary.parameters
        schema = parameters.spec.schema
        self.version = version.number
        self.classes: list[str] = parameters.labels
        self.decisions = parameters.decision_policy
        self.columns = schema.features
        self.matrix = parameters.spec.matrix
        self.takes_text = len(schema.required_text_columns) == 1 and set(schema.features) <= {
            *schema.required_text_columns,
            *schema.optional,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._stored_version, self._files)

    def is_loaded_from(self, version: ModelVersion) -> bool:
        """Return whether this was loaded from `version`. A recreated registry reuses version numbers."""
        return version.number == self.version and version.manifest.created == self._created

    def predict(
        self,
        data: Any,
        *,
        top: int = 1,
        min_probability: float = 0.0,
        explain: bool = False,
        ignore: Iterable[str] = (),
        levels: str | None = None,
    ) -> list[dict[str, Any]]:
        """Return a dict for each row, with the output columns of `nbayes predict` except `id`."""
        formatter = self._get_formatter(top, min_probability, explain, levels)
        names = formatter.names
        results = []
        for batch in formatter.limit_batch_sizes(self._iter_batches(data, ignore)):
            columns = formatter.format_results(batch, formatter.score(batch.rows))
            value_lists = [values for column in columns for values in column_to_lists(column)]
            results += [dict(zip(names, row, strict=True)) for row in zip(*value_lists, strict=True)]
        return results

    def predict_proba(self, data: Any, *, ignore: Iterable[str] = ()) -> np.ndarray:
        """Return probabilities of shape (n_rows, n_classes), with columns in the order of `classes`."""
        return np.exp(self.predict_log_proba(data, ignore=ignore))

    def predict_log_proba(self, data: Any, *, ignore: Iterable[str] = ()) -> np.ndarray:
        """Return log probabilities of shape (n_rows, n_classes). A rejected row raises `DataError`."""
        chunks = [np.empty((0, len(self.classes)))]
        has_warned = False
        for batch in self._iter_batches(data, ignore):
            for row, reason in batch.rejected.items():
                raise DataError(f"Row {sum(map(len, chunks)) + row} can't be scored: {reason}.")
            if batch.notes is not None and not has_warned:  # An array of probabilities has no `note`.
                row = int(np.argmax(batch.notes.lengths > 0))
                log.warning("Row %d: %s.", sum(map(len, chunks)) + row, batch.notes[[row]].to_list()[0])
                has_warned = True
            chunks.append(self._dictionary.compute_log_probabilities(batch.rows))
        return np.concatenate(chunks)

    def _iter_batches(self, data: Any, ignore: Iterable[str]) -> Iterator[Batch]:
        if hasattr(data, "tocsr") and not self.matrix:
            raise DataError("This model wasn't fitted on a sparse matrix, so it can't score one.")
        if isinstance(data, Iterator) and not hasattr(data, "__arrow_c_stream__"):
            data = list(data)
        manifest = self._stored_version.manifest
        records = collect_records(data)
        rows = (
            serialize_matrix_rows(data, self.matrix)
            if self.matrix
            else convert_to_texts_or_table(records or data)
        )
        if not isinstance(rows, list | StringArray):
            return iter_table_batches(rows, records, manifest, ignore)
        schema = manifest.prediction_schema
        if len(rows) and not self.takes_text:
            raise DataError(f"This model takes a table, with the columns {', '.join(schema.features)}.")
        return iter_text_batches(rows, schema)


def _create_formatter(
    dictionary: Dictionary, top: int, min_probability: float, explain: bool, levels: str | None
) -> PredictionFormatter:
    settings = parse_settings(
        {"top": top, "min_probability": min_probability, "explain": explain, "levels": levels}
    )
    parameters = dictionary.parameters
    columns = OutputColumns.from_settings(settings, parameters.decision_policy, len(parameters.labels))
    return PredictionFormatter(dictionary, columns)
