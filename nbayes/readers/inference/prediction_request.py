"""Matching the columns of prediction input to a model's schema."""

from collections.abc import Sequence

import msgspec

from nbayes.config.settings import Settings
from nbayes.errors import FileErrors, SettingError, attach_file_name, collect_file_errors
from nbayes.messages import get_logger
from nbayes.readers.conversion import convert_batch, get_projection, make_column_request
from nbayes.readers.inference.preview import (
    Previews,
    find_absent_features,
    format_absent_features,
    log_input_formats,
    read_previews,
)
from nbayes.readers.splits import Partition
from nbayes.schema.column_names import make_column_resolver
from nbayes.schema.definition import ColumnRequest, Schema

log = get_logger(__name__)


def make_prediction_request(
    partitions: Sequence[Partition],
    settings: Settings,
    schema: Schema,
    labelled: bool,
    file_errors: FileErrors = None,
    known_absent: Sequence[str] = (),
) -> ColumnRequest:
    """Return the columns to read from `partitions`, for a model with `schema`.

    A feature that a file lacks gets a warning, unless it is ignored or in `known_absent`.
    """
    previews = _read_valid_previews(partitions, settings, schema, labelled, file_errors)
    resolve_expected = make_column_resolver([*settings.ignore, *known_absent])
    if absent := [name for name in find_absent_features(previews, schema) if not resolve_expected(name)]:
        log.warning(format_absent_features(absent))
    log_input_formats(partitions, previews, settings)
    return make_column_request([raw_batch for _, raw_batch in previews], settings, schema, labelled)


def validate_keep_columns(partitions: Sequence[Partition], settings: Settings, schema: Schema) -> None:
    """Fail if no file in `partitions` can be scored, but one could without the `keep` setting."""
    file_errors: dict[str, str] = {}
    if settings.keep and not _read_valid_previews(
        partitions, settings, schema, labelled=False, file_errors=file_errors
    ):
        without_keep = msgspec.structs.replace(settings, keep=())
        for file, _ in _read_valid_previews(partitions, without_keep, schema, labelled=False, file_errors={}):
            raise SettingError(file_errors[file.name], setting="keep", value=settings.keep)


def _read_valid_previews(
    partitions: Sequence[Partition],
    settings: Settings,
    schema: Schema,
    labelled: bool,
    file_errors: FileErrors,
) -> Previews:
    """Return the previews that `convert_batch` accepts."""
    extra_columns = (*settings.keep, settings.id or "id", settings.label or "label")
    projection = get_projection(ColumnRequest(schema, labelled, keep=extra_columns))
    previews = []
    for file, raw_batch in read_previews(partitions, projection, file_errors):
        with collect_file_errors(file_errors), attach_file_name(file.name):
            convert_batch(raw_batch, make_column_request([raw_batch], settings, schema, labelled))
            previews.append((file, raw_batch))
    return previews
