"""Writing output tables as JSON Lines, CSV, TSV and Parquet."""

import csv
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from nbayes import storage
from nbayes.native import I64, U8, OutU8, kernel
from nbayes.native.strings import StringArray
from nbayes.output.formatter import (
    Column,
    OutputColumnType,
    RankColumns,
    SingleColumn,
    column_to_lists,
    encode_json_values,
)
from nbayes.readers.formats.formula_guard import FORMULA_GUARD, escape_formula
from nbayes.schema.arrow import numpy_to_arrow, set_nulls
from nbayes.schema.values import clear_cells, replace_cells
from nbayes.scoring.explanations import FeatureContribution

if TYPE_CHECKING:
    import pyarrow as pa

CONTROL_BYTES = bytes(range(32))
WHITESPACE_FIRST_BYTES = b" \xc2\xe1\xe2\xe3"  # of Unicode's spaces, in UTF-8
# Flags for where in a cell a byte needs escaping.
SPECIAL_AT_START = 1
SPECIAL_ANYWHERE = 2
ROW_GROUP_BYTES = 16 << 20
ROW_GROUP_CELLS = 1 << 20


class Writer(ABC):
    """An output format. Tables are encoded on threads and written in order; parts are then joined."""

    header = b""

    def __init__(self, column_types: dict[str, OutputColumnType]) -> None:
        self.column_types = column_types
        self.names = list(column_types)

    @abstractmethod
    def encode(self, table: list[Column]) -> Any:
        """Return the rows of `table` in the form that `write` takes."""

    def write(self, file: BinaryIO, encoded_tables: Iterable[Any]) -> None:
        """Write a complete file."""
        file.write(self.header)
        for encoded in encoded_tables:
            file.write(encoded)
            file.flush()

    def join(self, file: BinaryIO, part_paths: Sequence[str]) -> None:
        """Write one file with the rows of several that `write` made."""
        file.write(self.header)
        for path in part_paths:
            with storage.open(path) as part:
                part.read(len(self.header))
                shutil.copyfileobj(part, file, 4 << 20)


class LineWriter(Writer):
    """A format with a line for each row, in which each cell follows its column's prefix.

    Lines are assembled a column at a time, as a call for each row would take longer than scoring it.
    """

    prefixes: StringArray
    line_suffix: str

    def encode(self, table: list[Column]) -> memoryview:
        fragments: list[StringArray] = []
        row_count = len(table[0])
        index = 0
        for column in table:
            if isinstance(column, RankColumns):
                fragments.append(self._encode_ranks(index, column))
                index += 2 * column.labels.width
            else:
                fragments += self.encode_cells(self.prefixes[index : index + 1], self.names[index], column)
                index += 1
        fragments.append(StringArray.from_list([self.line_suffix]))
        lines = StringArray.concatenate_elementwise(fragments, row_count)
        return lines.data[: lines.ends.max(initial=0)].data

    @abstractmethod
    def encode_cells(self, prefix: StringArray, name: str, column: SingleColumn) -> list[StringArray]:
        """Return the fragments that concatenate to each cell. One of length 1 applies to every row."""

    def _encode_ranks(self, first_index: int, columns: RankColumns) -> StringArray:
        """Return one string for each row, with the cells of all `columns`."""
        row_count, rank_count = columns.probabilities.shape
        indices = np.tile(np.arange(first_index, first_index + 2 * rank_count, 2), row_count)
        labels = self.encode_cells(self.prefixes[indices], self.names[first_index], columns.labels.flatten())
        probabilities = self.encode_cells(
            self.prefixes[indices + 1], self.names[first_index + 1], columns.probabilities.ravel()
        )
        cells = StringArray.concatenate_elementwise([*labels, *probabilities], row_count * rank_count)
        return StringArray(
            cells.data, cells.starts[::rank_count].copy(), cells.ends[rank_count - 1 :: rank_count].copy()
        )


class JsonLinesWriter(LineWriter):
    """Saves 16 to 20% of a prediction's CPU time at top ≥ 5, compared with a msgspec Struct per row."""

    line_suffix = "}\n"

    def __init__(self, column_types: dict[str, OutputColumnType]) -> None:
        super().__init__(column_types)
        self._escape = _Escaper(self._escape_cells, CONTROL_BYTES + b'"\\')
        first_key, *other_keys = encode_json_values(self.names).to_list()
        self.prefixes = StringArray.from_list([f"{{{first_key}:", *(f",{key}:" for key in other_keys)])

    def encode_cells(self, prefix: StringArray, name: str, column: SingleColumn) -> list[StringArray]:
        if not isinstance(column, StringArray):
            return [prefix, encode_json_values(column if isinstance(column, list) else column.tolist())]
        if self.column_types[name] == "input" or column.lengths.all():
            quote = StringArray.from_list(['"'])
            return [prefix, quote, self._escape(column), quote]
        is_filled = column.lengths.clip(max=1)
        quotes = StringArray.from_list(["", '"'])[is_filled]
        if name == "note":  # A row without a note omits the key.
            prefixes = clear_cells(prefix[np.zeros_like(is_filled)], is_filled == 0)
            return [prefixes, quotes, self._escape(column), quotes]
        return [prefix, StringArray.from_list(["null", '"'])[is_filled], self._escape(column), quotes]

    @staticmethod
    def _escape_cells(cells: list[str]) -> StringArray:
        quoted = encode_json_values(cells)
        return StringArray(quoted.data, quoted.starts + 1, quoted.ends - 1)


class CsvWriter(LineWriter):
    """Saves 39% of a prediction's CPU time compared with the `csv` module, and 15% compared with Arrow."""

    separator = ","
    line_suffix = "\n"

    def __init__(self, column_types: dict[str, OutputColumnType]) -> None:
        super().__init__(column_types)
        self._escape = _Escaper(
            self._escape_cells,
            anywhere=CONTROL_BYTES + f'"{self.separator}'.encode(),
            at_start=f"=+-@{FORMULA_GUARD}".encode() + WHITESPACE_FIRST_BYTES,
        )
        self.prefixes = StringArray.from_list(["", *self.separator * (len(column_types) - 1)])
        self.header = f"{self.separator.join(self._escape_cells(self.names).to_list())}\n".encode()

    def encode_cells(self, prefix: StringArray, name: str, column: SingleColumn) -> list[StringArray]:
        if isinstance(column, list):
            column = StringArray.from_list(map(_format_contributions, column))
        if isinstance(column, StringArray):
            return [prefix, self._escape(column)]
        return [prefix, clear_cells(encode_json_values(column.tolist()), np.isnan(column))]

    def _escape_cells(self, cells: list[str]) -> StringArray:
        """Quote `cells` where necessary, and guard them against formula injection."""
        lines: list[str] = []
        writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=self.separator)
        writer.writerows([escape_formula(cell)] for cell in cells)
        return StringArray.from_list(line.removesuffix("\r\n") for line in lines)


class TsvWriter(CsvWriter):
    separator = "\t"


class ParquetWriter(Writer):
    """Its methods import pyarrow, so that the other formats start faster."""

    def __init__(self, column_types: dict[str, OutputColumnType]) -> None:
        import pyarrow as pa

        super().__init__(column_types)
        arrow_types = {
            "input": pa.string(),
            "text": pa.string(),
            "number": pa.float64(),
            "reasons": pa.list_(pa.struct([("term", pa.string()), ("weight", pa.float64())])),
        }
        self._schema = pa.schema((name, arrow_types[type_name]) for name, type_name in column_types.items())

    def encode(self, table: list[Column]) -> "pa.RecordBatch":
        import pyarrow as pa

        arrays: list[pa.Array] = []
        for column in table:
            name = self.names[len(arrays)]
            if isinstance(column, RankColumns):
                row_count, rank_count = column.probabilities.shape
                labels = self._convert_column(name, column.labels.transpose().flatten())
                probabilities = self._convert_column(name, column.probabilities.T.ravel())
                arrays += [
                    cells.slice(rank * row_count, row_count)
                    for rank in range(rank_count)
                    for cells in (labels, probabilities)
                ]
            else:
                arrays.append(self._convert_column(name, column))
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)

    def write(self, file: BinaryIO, encoded_tables: Iterable["pa.RecordBatch"]) -> None:
        """Write large row groups, as each one costs time and memory for every column."""
        import pyarrow as pa
        from pyarrow import parquet

        with parquet.ParquetWriter(file, self._schema) as writer:
            row_group = []
            row_group_bytes = 0
            for batch in encoded_tables:
                row_group.append(batch)
                row_group_bytes += batch.nbytes
                if row_group_bytes >= ROW_GROUP_BYTES:
                    writer.write(pa.Table.from_batches(row_group))
                    row_group = []
                    row_group_bytes = 0
            if row_group:
                writer.write(pa.Table.from_batches(row_group))

    def join(self, file: BinaryIO, part_paths: Sequence[str]) -> None:
        from pyarrow import parquet

        def iter_batches() -> Iterator["pa.RecordBatch"]:
            for path in part_paths:
                with storage.open(path) as part:
                    yield from parquet.ParquetFile(part).iter_batches(ROW_GROUP_CELLS // len(self.names) + 1)

        self.write(file, iter_batches())

    def _convert_column(self, name: str, column: SingleColumn) -> "pa.Array":
        import pyarrow as pa

        arrow_type = self._schema.field(name).type
        if isinstance(column, StringArray):
            is_null = (column.lengths == 0) & (self.column_types[name] != "input")
            return set_nulls(column.to_arrow(), is_null).cast(arrow_type)
        if isinstance(column, np.ndarray):
            return set_nulls(numpy_to_arrow(column), np.isnan(column))
        return pa.array(*column_to_lists(column), arrow_type)


WRITERS: dict[str, Callable[[dict[str, OutputColumnType]], Writer]] = {
    "jsonl": JsonLinesWriter,
    "csv": CsvWriter,
    "tsv": TsvWriter,
    "parquet": ParquetWriter,
}


class _Escaper:
    """Calls `escape` on only the cells that have a special byte, `anywhere` or `at_start`."""

    def __init__(
        self, escape: Callable[[list[str]], StringArray], anywhere: bytes, at_start: bytes = b""
    ) -> None:
        self._escape = escape
        self._byte_flags = np.zeros(256, np.uint8)
        self._byte_flags[list(at_start)] = SPECIAL_AT_START
        self._byte_flags[list(anywhere)] = SPECIAL_ANYWHERE

    def __call__(self, cells: StringArray) -> StringArray:
        is_special = np.empty(len(cells), np.uint8)
        _find_special_cells(cells.data, cells.starts, cells.ends, self._byte_flags, is_special)
        rows = np.flatnonzero(is_special)
        return replace_cells(cells, rows, self._escape(cells[rows].to_list())) if len(rows) else cells


def _format_contributions(contributions: list[FeatureContribution] | None) -> str:
    return "; ".join(f"{item.term} ({item.weight:+})" for item in contributions or ())


@kernel
def _find_special_cells(data: U8, starts: I64, ends: I64, byte_flags: U8, is_special: OutU8) -> None:
    for row in range(len(starts)):
        flags = np.uint8(0)
        for offset in range(np.uint64(starts[row]), np.uint64(ends[row])):
            flags |= byte_flags[data[offset]]
        is_special[row] = flags & SPECIAL_ANYWHERE | (byte_flags[data[starts[row]]] if flags else 0)
