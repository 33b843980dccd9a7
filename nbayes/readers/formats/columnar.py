"""Reading Parquet and ORC files, which are split at row groups and stripes, and Arrow tables in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from nbayes.config.settings import InputFormatName, Settings
from nbayes.errors import UnreadableFileError, attach_file_name
from nbayes.native.strings import StringArray
from nbayes.readers.conversion import convert_batch, get_projection, make_column_request
from nbayes.readers.formats.registry import INPUT_FORMATS
from nbayes.readers.formats.scanning import find_invalid_utf8
from nbayes.readers.formats.streams import BLOCK_BYTES
from nbayes.readers.raw_batch import (
    ColumnProjection,
    RawBatch,
    is_needed_column,
    is_projected_parent,
    project_columns,
)
from nbayes.readers.splits import Split
from nbayes.schema.arrow import arrow_to_integers, combine_chunks, numpy_to_arrow
from nbayes.schema.batch import Batch
from nbayes.schema.column_names import make_unique_column_names
from nbayes.schema.definition import ColumnRequest, Schema
from nbayes.schema.values import cast_to_text, replace_cells

MAX_BATCH_CELLS = 1 << 19
MAX_BATCH_ROWS = 1 << 14  # Dictionary encoding makes long texts look small, so a byte limit isn't enough.
TABLE_NAME = "the table"  # replaces the file name in errors about a table in memory


def count_row_groups(stream: BinaryIO, format: InputFormatName) -> int:
    """Return the number of row groups in a Parquet file, or of stripes in an ORC file."""
    with _open_file(stream, format) as file:
        return int(file.num_row_groups if format == "parquet" else file.nstripes)


def read_columnar(
    stream: BinaryIO, format: InputFormatName, split: Split, projection: ColumnProjection
) -> Iterator[RawBatch]:
    """Yield the rows in the row groups or stripes of `split`, except those deleted or already scored."""
    deleted_rows = np.array(split.files[0].deleted_rows if split.files else (), np.int64)
    scored_ranges = np.array(split.files[0].scored_ranges if split.files else (), np.int64)
    rows_read = 0
    with _open_file(stream, format) as file:
        schema = file.schema_arrow if format == "parquet" else file.schema
        names = make_unique_column_names(_flatten_structs(schema.empty_table(), None).schema.names)
        columns = [name for name in schema.names if is_needed_column(name, projection)] or schema.names[:1]
        if format == "parquet":
            batches = _read_row_groups(file, split.start, split.end, columns)
            scored_ranges -= sum(file.metadata.row_group(index).num_rows for index in range(split.start))
        else:
            batches = _read_stripes(file, stream, split.start, split.end, columns)
        for batch in batches:
            rows = np.arange(rows_read, rows_read + len(batch))
            rows_read += len(batch)
            if len(deleted_rows) or len(scored_ranges):
                is_kept = np.searchsorted(deleted_rows, rows) == np.searchsorted(deleted_rows, rows, "right")
                is_kept &= np.searchsorted(scored_ranges, rows, "right") % 2 == 0
                batch = _filter_rows(batch, is_kept)
                rows = rows[is_kept]
            raw_batch = RawBatch(format, names, columns={}, line_numbers=rows + 1, lines_read=rows_read)
            yield _add_arrow_columns(raw_batch, batch, projection)


def read_parquet_batches(stream: BinaryIO) -> Iterator[pa.RecordBatch]:
    """Yield every row and column of a Parquet file."""
    with _open_file(stream, "parquet") as file:
        yield from _read_row_groups(file, 0, None, file.schema_arrow.names)


def make_table_request(table: pa.Table, settings: Settings, schema: Schema, labelled: bool) -> ColumnRequest:
    """Return the columns to read from a table in memory, for a model with `schema`."""
    with attach_file_name(TABLE_NAME):
        return make_column_request([_table_to_raw_batch(table, ())], settings, schema, labelled)


def read_table(table: pa.Table, request: ColumnRequest) -> Batch:
    """Return every row of `table`, including empty ones, as one batch."""
    with attach_file_name(TABLE_NAME):
        return convert_batch(_table_to_raw_batch(table, get_projection(request)), request)


def _table_to_raw_batch(table: pa.Table, projection: ColumnProjection) -> RawBatch:
    table = table.rename_columns(make_unique_column_names(table.column_names))
    raw_batch = RawBatch(
        format="parquet",
        names=make_unique_column_names(_flatten_structs(table.slice(0, 0), None).column_names),
        columns={},
        line_numbers=np.arange(len(table)) + 1,
        lines_read=len(table),
    )
    columns = [name for name in table.column_names if is_needed_column(name, projection)]
    return _add_arrow_columns(raw_batch, table.select(columns), projection)


def _add_arrow_columns(raw_batch: RawBatch, table: Any, projection: ColumnProjection) -> RawBatch:
    """Add the columns of a table or record batch to `raw_batch`, and return it."""
    table = _flatten_structs(table, projection)
    for name, column in zip(make_unique_column_names(table.schema.names), table.columns, strict=True):
        column = combine_chunks(column) if isinstance(column, pa.ChunkedArray) else column
        if pa.types.is_struct(column.type):
            raw_batch.non_feature_columns.add(name)
            if not project_columns([name], projection):
                continue
        if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            list_lengths = arrow_to_integers(column.value_lengths())
            raw_batch.multi_value_rows[name] = np.flatnonzero(list_lengths > 1).tolist()
        if not pa.types.is_primitive(column.type):
            column = cast_to_text(column)
            if rows := find_invalid_utf8(column):
                raw_batch.invalid_utf8_rows[name] = rows
                column = replace_cells(column, rows, StringArray.from_list(column[rows].to_list()))
        raw_batch.columns[name] = column
    return raw_batch


def _flatten_structs(table: Any, projection: ColumnProjection) -> Any:
    """Return `table` with an extra column, such as `fields.team`, for each needed field of a struct."""
    index = 0
    while index < table.num_columns:  # Appended columns are visited too.
        field = table.field(index)
        if pa.types.is_struct(field.type) and is_projected_parent(field.name, projection):
            for child, values in zip(field.type, table.column(index).flatten(), strict=True):
                if is_needed_column(path := f"{field.name}.{child.name}", projection):
                    table = table.append_column(path, values)
        index += 1
    return table


def _filter_rows(batch: pa.RecordBatch, is_kept: np.ndarray) -> pa.RecordBatch:
    try:
        return batch.take(numpy_to_arrow(np.flatnonzero(is_kept)))
    except pa.ArrowNotImplementedError:  # for string views, which delta-rs writes when it rewrites a file
        ranges = np.flatnonzero(np.diff(is_kept, prepend=False, append=False)).reshape(-1, 2).tolist()
        return pa.concat_batches([batch.slice(0, 0), *(batch[start:end] for start, end in ranges)])


@contextmanager
def _open_file(stream: BinaryIO, format: InputFormatName) -> Iterator[Any]:
    """Yield an `ORCFile` or a `ParquetFile`, and turn Arrow's errors into `UnreadableFileError`."""
    try:
        if format == "orc":
            from pyarrow.orc import ORCFile

            yield ORCFile(stream)
        else:
            from pyarrow.parquet import ParquetFile

            yield ParquetFile(
                stream,
                buffer_size=BLOCK_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # Nanoseconds reach only from 1677 to 2262.
                page_checksum_verification=True,
            )
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):  # an I/O error, not invalid content
            raise
        raise UnreadableFileError(
            f"it is corrupt, or not {INPUT_FORMATS[format].title} ({str(error).strip()})"
        ) from None


def _read_row_groups(file: Any, start: int, end: int | None, columns: list[str]) -> Iterator[pa.RecordBatch]:
    for index in range(file.num_row_groups)[start:end]:
        group = file.metadata.row_group(index)
        batch_size = _compute_batch_size(group.num_rows, group.total_byte_size, len(columns))
        yield from file.iter_batches(batch_size, [index], columns, use_threads=False)


def _read_stripes(
    file: Any, stream: BinaryIO, start: int, end: int | None, columns: list[str]
) -> Iterator[pa.RecordBatch]:
    timestamp_columns = [name for name in columns if pa.types.is_timestamp(file.schema.field(name).type)]
    for index in range(file.nstripes)[start:end]:
        stripe = file.read_stripe(index, [name for name in columns if name not in timestamp_columns] or None)
        batch_size = _compute_batch_size(len(stripe), stripe.nbytes, len(columns))
        timestamp_reader = (
            _open_orc_timestamps(stream, index, timestamp_columns) if timestamp_columns else None
        )
        for offset in range(0, len(stripe), batch_size):
            batch = stripe.slice(offset, batch_size)
            timestamp_rows = timestamp_reader.read(len(batch)) if timestamp_reader else []
            for name in (name for name in timestamp_columns if name not in batch.schema.names):
                data_type = pa.timestamp("us", file.schema.field(name).type.tz)
                batch = batch.append_column(name, pa.array([row[name] for row in timestamp_rows], data_type))
            yield batch.select(columns)


def _open_orc_timestamps(stream: BinaryIO, stripe_index: int, columns: list[str]) -> Any:
    """Return a reader of timestamps in microseconds. Arrow's nanoseconds can't represent the year 9999."""
    import pyorc

    class MicrosecondConverter(pyorc.converters.ORCConverter):
        @staticmethod
        def from_orc(seconds: int, nanoseconds: int, _zone: object) -> int:
            return seconds * 1_000_000 + nanoseconds // 1000

    converters: Any = dict.fromkeys(
        [pyorc.TypeKind.TIMESTAMP, pyorc.TypeKind.TIMESTAMP_INSTANT], MicrosecondConverter
    )
    return pyorc.Reader(
        stream, column_names=columns, struct_repr=pyorc.StructRepr.DICT, converters=converters
    ).read_stripe(stripe_index)


def _compute_batch_size(row_count: int, byte_count: int, column_count: int) -> int:
    rows_in_two_blocks = row_count * 2 * BLOCK_BYTES // max(byte_count, 1)
    return max(1, min(rows_in_two_blocks, MAX_BATCH_CELLS // max(column_count, 1), MAX_BATCH_ROWS))
