"""Reading Excel: the largest sheet whose header has a known column name, with merged cells filled in."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook

from nbayes.config.settings import InputFormatName
from nbayes.errors import UnreadableFileError
from nbayes.messages import format_name_list
from nbayes.readers.formats.footers import PREAMBLE_REASON, TAIL_ROWS, count_trailing_rows
from nbayes.readers.formats.formula_guard import is_output_header, unescape_formulas, unescape_header
from nbayes.readers.formats.layout import HEADER_SEARCH_ROWS, find_header_row, has_known_column
from nbayes.readers.raw_batch import ColumnProjection, RawBatch, project_columns
from nbayes.readers.splits import Split
from nbayes.schema.column_names import make_unique_column_names
from nbayes.schema.values import format_value, format_values

BATCH_ROWS = 4096


class Sheet(NamedTuple):
    name: str
    header: list[str]
    rows: list[tuple[int, list[Any]]]  # (line number, cells)
    preamble_lines: list[int]  # the nonempty lines above the header


def read_xlsx(
    stream: BinaryIO, _format: InputFormatName, split: Split, projection: ColumnProjection
) -> Iterator[RawBatch]:
    """Yield the rows of one sheet of a workbook."""
    header_names = split.read_options[0].header_names
    try:
        workbook = CalamineWorkbook.from_filelike(stream)
        sheets = [
            sheet for name in workbook.sheet_names if (sheet := _read_sheet(workbook, name, header_names))
        ]
    except CalamineError as error:
        raise UnreadableFileError(f"it is corrupt, or not an Excel workbook ({error}).") from None
    if not sheets:
        return
    header = max(
        sheets, key=lambda sheet: (has_known_column(sheet.header, header_names), len(sheet.rows))
    ).header
    sheet = next(sheet for sheet in sheets if sheet.header == header)
    names = make_unique_column_names(unescape_header(header))
    note = f"of the sheets {format_name_list(sheet.name for sheet in sheets)}, only {sheet.name!r} is read"
    for start in range(0, len(sheet.rows), BATCH_ROWS):
        line_numbers, rows = zip(*sheet.rows[start : start + BATCH_ROWS], strict=True)
        values = dict(zip(names, zip(*rows, strict=True), strict=True))
        columns = {name: format_values(values[name]) for name in project_columns(names, projection)}
        if is_output_header(names):
            columns = {name: unescape_formulas(column) for name, column in columns.items()}
        ends_file = start + BATCH_ROWS >= len(sheet.rows)
        yield RawBatch(
            format="xlsx",
            names=names,
            columns=dict(columns),
            line_numbers=np.array(line_numbers),
            lines_read=line_numbers[-1],
            has_typed_numbers=True,
            notes=[note] if len(sheets) > 1 else [],
            skipped_lines={} if start else dict.fromkeys(sheet.preamble_lines, PREAMBLE_REASON),
            ends_file=ends_file,
            trailing_row_count=count_trailing_rows(line_numbers[-TAIL_ROWS:]) if ends_file else 0,
        )


def _read_sheet(workbook: Any, name: str, header_names: Sequence[str]) -> Sheet | None:
    """Return the sheet, or None if it is empty."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    table = [] if sheet.start is None else list(sheet.iter_rows())
    rows = [
        (line, row) for line, row in enumerate(table, 1) if any(format_value(cell).strip() for cell in row)
    ]
    if not rows:
        return None
    column_offset = sheet.start[1]  # `iter_rows` omits leading empty columns.
    top_rows = [list(map(format_value, row)) for _, row in rows[:HEADER_SEARCH_ROWS]]
    index = find_header_row(top_rows, header_names)
    header = top_rows[index]
    preamble_lines = [line for line, _ in rows[:index]]
    merged_ranges = sheet.merged_cell_ranges
    # In a two-row header, a cell that spans columns has their names below it, and the others have nothing.
    spanned_columns = {
        column - column_offset
        for (top, left), (_, right) in merged_ranges
        if top + 1 == rows[index][0] and right > left
        for column in range(left, right + 1)
    }
    if (
        spanned_columns
        and index + 1 < len(top_rows)
        and all(column in spanned_columns for column, cell in enumerate(top_rows[index + 1]) if cell)
    ):
        index += 1
        header = [lower or upper for upper, lower in zip(header, top_rows[index], strict=True)]
    for (top, left), (bottom, _) in merged_ranges:  # A cell that spans rows is copied to each of them.
        if rows[index][0] <= top < len(table) and 0 <= (column := left - column_offset) < len(header):
            for row in table[top + 1 : bottom + 1]:
                row[column] = table[top][column]
    return Sheet(name, header, rows[index + 1 :], preamble_lines)
