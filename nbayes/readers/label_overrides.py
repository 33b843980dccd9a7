"""Detecting label override files, whose rows relabel the rows of other files that have the same key."""

from contextlib import closing, suppress

from msgspec.structs import replace

from nbayes.config.settings import Settings
from nbayes.errors import DataError, InputFileError
from nbayes.messages import format_setting
from nbayes.readers.file_access import open_input_file
from nbayes.readers.file_reader import detect_file_layout, read_file_batches
from nbayes.readers.formats.registry import PLAIN_FORMATS
from nbayes.readers.paths import get_extension, parse_hive_partitions
from nbayes.readers.probing import TABLE_EXTENSIONS
from nbayes.readers.splits import InputFile, Partition, ReadOptions, Split, get_read_options
from nbayes.schema.column_names import UNNAMED_PREFIX, normalize_column_name
from nbayes.schema.definition import LABEL_ISSUE_COLUMNS, Schema


def get_id_column(settings: Settings, schema: Schema | None) -> str:
    return settings.id or (schema and schema.id) or "id"


def get_key_column(settings: Settings, schema: Schema | None) -> str:
    """Return the column by which rows supersede and relabel one another."""
    return settings.latest_by or get_id_column(settings, schema)


def detect_label_overrides(
    file: InputFile, settings: Settings, label_column: str, id_column: str
) -> Partition | None:
    """Return `file` as a partition of overrides if `suspects` wrote it, or it has only keys and labels."""
    options = get_read_options(file.name, settings, None)
    has_table_extension = get_extension(file.name) in TABLE_EXTENSIONS
    if not file.size or not (options.format or has_table_extension):
        return None
    key_column = settings.latest_by or id_column
    # `suspects` writes a header and UTF-8, whatever the settings say of other files.
    label_issue_options = options
    if has_table_extension:
        label_issue_options = replace(options, format=None, columns=(), prefers_utf8=bool(options.encoding))
    columns = _read_column_names(file, label_issue_options)
    if columns >= _normalize_names("id", label_column, LABEL_ISSUE_COLUMNS[0]):
        if normalize_column_name(key_column) not in {normalize_column_name(id_column), *columns}:
            raise DataError(
                f"{file.name}: this list of suspects has no column {key_column!r}, the key of "
                f"{format_setting('latest_by')}, so it can't correct any row. "
                "List the suspects again with that setting, or remove the file."
            )
        return Partition((_make_override_split(file, label_issue_options),))
    if options != label_issue_options:
        columns = _read_column_names(file, options)
    optional_columns = _normalize_names(settings.time or "", *parse_hive_partitions(file.name))
    if columns - optional_columns == _normalize_names(label_column, key_column):
        return Partition((_make_override_split(file, options),))
    return None


def _normalize_names(*names: str) -> set[str]:
    return set(map(normalize_column_name, names))


def _make_override_split(file: InputFile, options: ReadOptions) -> Split:
    return Split((file,), (replace(options, is_label_overrides=True),), file.size)


def _read_column_names(file: InputFile, options: ReadOptions) -> set[str]:
    """Return the normalized column names, or none if `file` is unreadable or not a table."""
    if options.format in PLAIN_FORMATS:
        return set()
    with suppress(InputFileError), open_input_file(file) as stream:  # The reader reports the error.
        layout = detect_file_layout(stream, file, options)
        names = layout.columns
        if not names and layout.format not in PLAIN_FORMATS:
            with closing(read_file_batches(_make_override_split(file, options), (), None)) as batches:
                names = next((batch.names for batch, _, _ in batches), ())
        return {normalize_column_name(name) for name in names if not name.startswith(UNNAMED_PREFIX)}
    return set()
