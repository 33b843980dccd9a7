"""Reading CSV, TSV and other delimited text: a header, a separator, and quoted cells with line breaks."""

import codecs
import re
from collections.abc import Iterable, Iterator
from csv import field_size_limit
from typing import Any

import numpy as np

from nbayes.errors import UnreadableFileError
from nbayes.native.hashing import PADDING_BYTES
from nbayes.native.strings import StringArray
from nbayes.readers.formats.csv_dialects import CSV_DIALECTS, NO_QUOTING, CsvDialect
from nbayes.readers.formats.footers import REPEATED_HEADER_REASON, TAIL_ROWS, count_trailing_rows, find_footer
from nbayes.readers.formats.formula_guard import is_output_header, unescape_formulas
from nbayes.readers.formats.layout import FileLayout, split_record
from nbayes.readers.formats.scanning import Records, find_records
from nbayes.readers.raw_batch import ColumnProjection, RawBatch, project_columns
from nbayes.schema.column_names import UNNAMED_PREFIX
from nbayes.schema.definition import MAX_RECORD_BYTES

SHORT_BLOCK_BYTES = 8192  # At the end of a file, a block this short may be only a part of the footer.


def read_delimited(
    blocks: Iterable[bytes],
    layout: FileLayout,
    projection: ColumnProjection,
    ends_file: bool = True,
    is_live: bool = False,
) -> Iterator[RawBatch]:
    """Yield the rows in `blocks`, which are whole lines after the header.

    With `is_live`, each block is yielded as it arrives, so no footer can be detected.
    """
    parser = _DelimitedParser(layout, projection)
    pending_blocks: list[bytes] = []
    remainder = b""
    for block, is_last in ((block, False) for block in blocks) if is_live else _flag_last_block(blocks):
        block = block.replace(b"\0", b" ")  # Arrow's fast scan stops at a NUL.
        if not remainder:
            parser.detect_dialects(block)
        pending_blocks.append(block)
        pending_bytes = sum(map(len, pending_blocks))
        if len(remainder) + pending_bytes > MAX_RECORD_BYTES:
            ends_file = False
            break
        # A huge cell is rescanned only when it has grown by a quarter, to avoid quadratic time.
        is_in_huge_cell = len(remainder) >= 1 << 20 and pending_bytes < len(remainder) >> 2
        continues_line = parser.dialects and block.endswith((b"\\\n", b"\\\r\n"))
        if not (is_last or is_in_huge_cell or continues_line):
            records = parser.scan_records(remainder, pending_blocks, parser.dialects, is_final=False)
            remainder = records.remainder
            pending_blocks = []
            yield parser.parse_records(records)
    if remainder or pending_blocks:
        records = parser.scan_records(remainder, pending_blocks, parser.dialects, is_final=ends_file)
        if records.remainder:
            prefix = records.remainder[:60].decode(errors="replace")
            raise UnreadableFileError(
                f"a quote stays open for megabytes in the row that starts {prefix!r}. Close it or, "
                "if the cell is that long, compress the file, so that it is not split."
            )
        yield parser.parse_records(records, ends_file=ends_file and not is_live)


def _flag_last_block(blocks: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yield each block and whether it is the last. A short last block is joined to the previous one."""
    buffered_blocks: list[bytes] = []
    for block in blocks:
        buffered_blocks.append(block)
        while len(buffered_blocks) > (1 if len(block) > SHORT_BLOCK_BYTES else 2):
            yield buffered_blocks.pop(0), False
    if buffered_blocks:
        yield b"".join(buffered_blocks), True


class _DelimitedParser:
    """Parses one file's blocks in order, and tracks the line count and the detected dialects."""

    def __init__(self, layout: FileLayout, projection: ColumnProjection) -> None:
        self._layout = layout
        self._lines_read = layout.header_line_count
        self._names = project_columns(layout.columns, projection) or [layout.columns[0]]
        self._is_output = is_output_header(layout.columns)  # which is standard CSV, with formulas escaped
        self._undecided_dialects = [] if self._is_output else list(CSV_DIALECTS)
        self._preamble = dict(layout.skipped_lines)  # reported with the first batch
        self.dialects: list[CsvDialect] = []

    def detect_dialects(self, block: bytes) -> None:
        separator = self._layout.separator.encode()
        for dialect in [dialect for dialect in self._undecided_dialects if dialect.detect(block, separator)]:
            self._undecided_dialects.remove(dialect)
            baseline_score = self._score_dialects(block, self.dialects)
            score = self._score_dialects(block, [*self.dialects, dialect])
            if score > baseline_score or (score == baseline_score and dialect.wins_ties):
                self.dialects.append(dialect)

    def scan_records(
        self, remainder: bytes, blocks: list[bytes], dialects: list[CsvDialect], is_final: bool
    ) -> Records:
        """Return the records in `remainder`, which is already standard CSV, followed by `blocks`."""
        block = b"".join(blocks)
        for dialect in dialects:
            block = dialect.standardize(block, self._layout.separator.encode())
        return find_records(
            remainder + block,
            self._layout.separator,
            is_final=is_final,
            has_quoting=NO_QUOTING not in dialects,
        )

    def parse_records(self, records: Records, ends_file: bool = False) -> RawBatch:
        layout = self._layout
        line_numbers = records.line_numbers + self._lines_read
        self._lines_read += records.line_count
        spans = records.spans
        rejected = records.rejected
        skipped = dict.fromkeys(_find_repeated_headers(spans, layout), REPEATED_HEADER_REASON)
        footer, trailing_row_count = self._examine_tail(spans, line_numbers) if ends_file else ([], 0)
        skipped |= dict(enumerate(footer, len(spans) - len(footer)))
        skipped_lines = self._preamble | {int(line_numbers[row]): reason for row, reason in skipped.items()}
        self._preamble = {}
        if skipped:
            kept_rows = np.delete(np.arange(len(spans)), list(skipped))
            rejected = {
                int(kept_rows.searchsorted(row)): reason
                for row, reason in rejected.items()
                if row not in skipped
            }
            spans = spans[kept_rows]
            line_numbers = line_numbers[kept_rows]
        columns = _parse_columns(spans, rejected, layout, self._names, NO_QUOTING not in self.dialects)
        if self._is_output:
            columns = {name: unescape_formulas(column) for name, column in columns.items()}
        return RawBatch(
            format="csv",
            names=layout.columns,
            columns=columns,
            line_numbers=line_numbers,
            lines_read=self._lines_read,
            rejected=rejected,
            records=spans,
            is_semicolon_separated=layout.separator == ";",
            notes=[dialect.description for dialect in self.dialects],
            skipped_lines=skipped_lines,
            ends_file=ends_file,
            trailing_row_count=max(0, trailing_row_count - len(footer)),
        )

    def _score_dialects(self, block: bytes, dialects: list[CsvDialect]) -> tuple[int, int]:
        """Return a score that prefers fewer rejected rows in `block`, and then more valid ones."""
        records = self.scan_records(b"", [block], dialects, is_final=False)
        _parse_columns(
            records.spans, records.rejected, self._layout, self._names[:1], NO_QUOTING not in dialects
        )
        return -len(records.rejected), len(records.spans) - len(records.rejected)

    def _examine_tail(self, spans: StringArray, line_numbers: np.ndarray) -> tuple[list[str], int]:
        """Return the results of `find_footer` and `count_trailing_rows` for a file's last records."""
        layout = self._layout
        records = spans[-TAIL_ROWS:].to_list()
        # Renumber as if each record took one line, so that only blank lines leave gaps.
        embedded_newlines = np.cumsum([0, *(record.count("\n") for record in records)])[:-1]
        tail_lines = (line_numbers[-TAIL_ROWS:] - embedded_newlines).tolist()
        # `split_record` can't split a very long record, which must not count as one cell.
        rows = [
            split_record(record, layout.separator)
            if NO_QUOTING not in self.dialects and len(record) < field_size_limit()
            else record.split(layout.separator)
            for record in records
        ]
        header = ["" if name.startswith(UNNAMED_PREFIX) else name for name in layout.columns]
        return find_footer(rows, tail_lines, header, _get_min_width(layout)), count_trailing_rows(tail_lines)


def find_record_start(window: bytes, separator: str) -> int | None:
    """Return the offset of a record in whole lines from the middle of a file, if the quotes determine one."""
    if b'"' not in window:
        return None
    delimiters = re.escape(separator.encode()) + rb"\r\n"
    # These are certainly outside quotes: after a quote that ends a cell, or before one that starts a cell.
    match = re.search(rb'[^"%s](?:"")*"[%s]|[%s](?=(?:"")*"[^"%s])' % ((delimiters,) * 4), window)
    if not match:
        return None
    offset = match.end() - 1
    ascii_block = b"x" + window[offset:].decode("latin-1").encode("ascii", "replace")
    spans = find_records(ascii_block, separator, is_final=False).spans
    if not len(spans):
        return None
    end = offset + int(spans.ends[0]) - 1
    return end + (2 if window.startswith(b"\r\n", end) else 1)


def _find_repeated_headers(spans: StringArray, layout: FileLayout) -> list[int]:
    """Return the indices of the records that repeat the header, as in concatenated files."""
    indices: list[int] = []
    if layout.header and len(layout.columns) > 1:  # With one column, a repeat could be a row's text.
        for header in (layout.header, codecs.BOM_UTF8 + layout.header):
            rows = np.flatnonzero(spans.lengths == len(header))
            for offset, byte in enumerate(header):
                if not len(rows := rows[spans.data[spans.starts[rows] + offset] == byte]):
                    break
            indices += rows.tolist()
    return indices


def _get_min_width(layout: FileLayout) -> int:
    """Return the number of cells that a row must have. It may omit those under trailing unnamed columns."""
    width = len(layout.columns)
    while width > 1 and layout.columns[width - 1].startswith(UNNAMED_PREFIX):
        width -= 1
    return width


def _parse_columns(
    spans: StringArray, rejected: dict[int, str], layout: FileLayout, names: list[str], has_quoting: bool
) -> dict[str, Any]:
    """Return the columns in `names`. Records with the wrong number of cells are added to `rejected`."""
    rows = np.delete(np.arange(len(spans)), list(rejected))
    cells, wrong_widths = _parse_with_arrow(spans[rows], layout, names, has_quoting)
    if wrong_widths:
        ragged_rows = rows[list(wrong_widths)]
        repaired = {}
        for row, record, width in zip(
            ragged_rows.tolist(), spans[ragged_rows].to_list(), wrong_widths.values(), strict=True
        ):
            if repaired_record := _repair_width(record, width, layout):
                repaired[row] = repaired_record
            else:
                rejected[row] = f"{width} cells, where the header has {len(layout.columns)}"
        rows = np.delete(rows, list(wrong_widths))
        if repaired:
            lines = StringArray.from_list(f"{record}\n" for record in repaired.values())
            records = StringArray(lines.data, lines.starts, lines.ends - 1)
            repaired_cells, _ = _parse_with_arrow(records, layout, names, has_quoting)
            cells = StringArray.concatenate([cells.transpose(), repaired_cells.transpose()]).transpose()
            rows = np.append(rows, list(repaired))
    if rejected or wrong_widths:
        starts, ends = np.zeros((2, len(names), len(spans)), np.int64)
        starts[:, rows] = cells.starts
        ends[:, rows] = cells.ends
        cells = StringArray(cells.data, starts, ends)
    return {name: cells[index] for index, name in enumerate(names)}


def _repair_width(record: str, width: int, layout: FileLayout) -> str | None:
    """Return `record` with trailing separators added or removed to match the header, if that is enough."""
    surplus = width - len(layout.columns)
    if surplus < 0 and width >= _get_min_width(layout):
        return record + layout.separator * -surplus
    if surplus > 0 and record.rstrip(" ").endswith(layout.separator * surplus):
        return record.rstrip(" ")[:-surplus]
    return None


def _parse_with_arrow(
    records: StringArray, layout: FileLayout, names: list[str], has_quoting: bool
) -> tuple[StringArray, dict[int, int]]:
    """Return the cells of the records with the header's width, and the other records' widths by index.

    The cells have shape (n_columns, n_valid_records).
    """
    import pyarrow as pa
    from pyarrow import csv

    wrong_widths: dict[int, int] = {}
    if not len(records):
        return StringArray.empty(len(names), 0), wrong_widths
    line_ends = records.ends + 1
    if (records.starts[1:] - line_ends[:-1]).max(initial=0) > 1:
        text = StringArray(records.data, records.starts, line_ends).pack().data[:-PADDING_BYTES]
    else:
        text = records.data[records.starts[0] : line_ends[-1]]

    def skip_invalid_row(row: Any) -> str:
        wrong_widths[row.number - 1] = row.actual_columns
        return "skip"

    table = csv.read_csv(
        pa.BufferReader(pa.py_buffer(text)),
        csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=layout.columns),
        csv.ParseOptions(
            delimiter=layout.separator,
            quote_char='"' if has_quoting else False,
            newlines_in_values=True,
            invalid_row_handler=skip_invalid_row,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_binary()), include_columns=names),
    )
    cells = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks] or [pa.nulls(0)])
    return StringArray.from_arrow(cells).reshape(len(names), len(table)), wrong_widths
