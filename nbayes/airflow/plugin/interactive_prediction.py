"""Interactive prediction, for the form in the report."""

import threading
from datetime import datetime
from functools import lru_cache

import msgspec

from nbayes import storage
from nbayes.config.settings import Settings
from nbayes.errors import DataError, ModelError
from nbayes.registry.version import ModelVersion
from nbayes.reports.html.render import render_template
from nbayes.serving.explanation import explain_rows
from nbayes.serving.model import Model

MAX_INPUT_BYTES = 100_000
MAX_MODEL_BYTES = 1 << 30  # The model is loaded into Airflow's API server.
TOP_CLASS_COUNT = 3

_load_lock = threading.Lock()  # keeps concurrent requests from each loading a copy


def render_interactive_prediction(version: ModelVersion, body: bytes, settings: Settings) -> str:
    """Return HTML that explains the prediction for `body`, a JSON list with a string for each column."""
    if len(body) > MAX_INPUT_BYTES:
        raise DataError(f"The box takes up to {MAX_INPUT_BYTES // 1000} kB. For more, use nbayes explain.")
    columns = version.manifest.spec.schema.features
    try:
        row = dict(zip(columns, msgspec.json.decode(body, type=list[str]), strict=True))
    except ValueError:
        raise DataError("Expected a JSON list with a string for each of the model's columns.") from None
    with _load_lock:
        model = _load_model(version, version.manifest.created)
    # The pipeline config's `levels` may be newer than this version, or be meant for other data.
    if settings.levels and not any(settings.levels in label for label in model.classes):
        settings = msgspec.structs.replace(settings, levels=None)
    [explanation] = explain_rows(model, [row], settings, TOP_CLASS_COUNT)
    return render_template("prediction", **explanation._asdict())


@lru_cache(2)
def _load_model(version: ModelVersion, _created: datetime) -> Model:
    """`_created` is part of the cache key, because a recreated registry reuses its version numbers."""
    files = version.dictionary_files
    if storage.get_total_size([files.vocabulary, *files.shards]) > MAX_MODEL_BYTES:
        raise ModelError(
            f"This model is over {MAX_MODEL_BYTES >> 30} GiB, too large to try here. Use nbayes explain."
        )
    return Model(version)
