"""Converting a caller's in-memory or streamed data to texts, an Arrow table or a Parquet file.

PyArrow is imported on demand, so that predicting a list of texts doesn't load it.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from nbayes.errors import DataError

if TYPE_CHECKING:
    import pyarrow as pa

ROW_GROUP_BYTES = 16 << 20  # bounds how much of a stream is in memory at once


def is_tabular(data: Any) -> bool:
    """Return whether `data` is a DataFrame of any library, or exports an Arrow stream."""
    return _is_frame(data) or hasattr(data, "__arrow_c_stream__")


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN or pandas' NA."""
    return value is None or (isinstance(value, float) and value != value) or type(value).__name__ == "NAType"


def write_parquet(data: Any, path: str) -> None:
    """Write a frame or an Arrow stream to `path`, one row group at a time."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    with _wrap_conversion_errors():
        stream = _open_arrow_stream(data)
        with ParquetWriter(path, stream.schema, write_statistics=False, use_dictionary=False) as writer:
            row_group = []
            size = 0
            for batch in stream:
                step = max(1, len(batch) * ROW_GROUP_BYTES // max(1, batch.get_total_buffer_size()))
                for start in range(0, len(batch), step):
                    row_group.append(batch.slice(start, step))
                    size += pa.ipc.get_record_batch_size(row_group[-1])  # `nbytes` may fail on string views.
                    if size >= ROW_GROUP_BYTES // 2:
                        writer.write_table(pa.Table.from_batches(row_group))
                        row_group = []
                        size = 0
            writer.write_table(pa.Table.from_batches(row_group, stream.schema))


def convert_to_texts_or_table(data: Any) -> "list[str] | pa.Table":
    """Return a caller's data as a list of texts or an Arrow table. A missing text becomes an empty one."""
    if isinstance(data, str | Mapping):
        data = [data]
    if _is_pandas_row(data):
        data = data.to_frame().T.rename_axis(index=None).infer_objects()
    if not _is_frame(data) and getattr(data, "ndim", 1) == 1:
        if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "__len__"):
            return _convert_to_table(data)
        data = data.to_pylist() if hasattr(data, "to_pylist") else list(data)
        if all(isinstance(item, str) or is_missing(item) for item in data):
            return [item if isinstance(item, str) else "" for item in data]
    return _convert_to_table(data)


def _convert_to_table(data: Any) -> "pa.Table":
    import pyarrow as pa

    with _wrap_conversion_errors():
        if is_tabular(data):
            return _open_arrow_stream(data).read_all()
        if len(data) and isinstance(data[0], Mapping):
            return pa.Table.from_struct_array(pa.array(data, from_pandas=True))
        columns = data.T if hasattr(data, "T") else zip(*data, strict=True)
        return pa.table(
            {f"x{index}": pa.array(cells, from_pandas=True) for index, cells in enumerate(columns)}
        )


def _is_frame(data: Any) -> bool:
    return hasattr(type(data), "columns")


def _is_pandas(data: Any) -> bool:
    return any(base.__module__.startswith("pandas") for base in type(data).__mro__)


def _is_pandas_row(data: Any) -> bool:
    """Return whether `data` is a Series that holds one row of a frame, rather than a column of texts."""
    return (
        _is_pandas(data)
        and data.ndim == 1
        and data.index.inferred_type == "string"
        and data.dtype == object
        and not all(isinstance(cell, str) for cell in data.dropna())
    )


def _open_arrow_stream(data: Any) -> "pa.RecordBatchReader":
    """Return a frame, a column of texts or a stream as batches, with dictionary columns decoded."""
    import pyarrow as pa

    if hasattr(data, "collect_schema") and hasattr(data, "collect"):  # a Polars LazyFrame
        data = data.collect()
    if hasattr(data, "to_frame") and not _is_frame(data):
        data = data.to_frame()
    stream = pa.RecordBatchReader.from_stream(_convert_pandas_frame(data) if _is_pandas(data) else data)
    if not any(map(pa.types.is_dictionary, stream.schema.types)):
        return stream

    def decode_dictionary(column: "pa.Array") -> "pa.Array":
        if not pa.types.is_dictionary(column.type):
            return column
        return column.dictionary.cast("large_string").take(column.indices)

    schema = pa.schema(
        (field.name, pa.large_string() if pa.types.is_dictionary(field.type) else field.type)
        for field in stream.schema
    )
    batches = (pa.record_batch(list(map(decode_dictionary, batch.columns)), schema.names) for batch in stream)
    return pa.RecordBatchReader.from_batches(schema, batches)


def _convert_pandas_frame(frame: Any) -> "pa.Table":
    """Named index levels become columns. A column with no built-in Arrow type is formatted as text."""
    import pyarrow as pa

    from nbayes.schema.column_names import make_unique_column_names
    from nbayes.schema.values import format_value

    def convert_column(column: Any) -> "pa.Array":
        with suppress(pa.ArrowException):
            array = pa.array(column, from_pandas=True)
            if not isinstance(getattr(array.type, "value_type", array.type), pa.ExtensionType):
                return array
        return pa.array(
            [None if is_missing(cell) else format_value(cell) for cell in column.tolist()], pa.string()
        )

    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    return pa.table(
        [convert_column(column) for _, column in frame.items()],
        list(make_unique_column_names(map(str, frame.columns))),
    )


@contextmanager
def _wrap_conversion_errors() -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise DataError(f"Expected texts, or a table whose columns each have one type: {error}") from None
