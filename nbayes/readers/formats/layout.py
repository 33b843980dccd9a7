"""Detecting a file's format, separator and header from its first bytes.

Throughout, `header_names` are the normalized column names that identify a row as the header.
"""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from nbayes.config.settings import InputFormatName
from nbayes.errors import UnreadableFileError
from nbayes.messages import format_setting
from nbayes.readers.formats.footers import PREAMBLE_REASON, RULER_REASON, is_ruler
from nbayes.readers.formats.formula_guard import unescape_header
from nbayes.readers.formats.registry import FORMAT_BY_EXTENSION
from nbayes.readers.formats.scanning import (
    INVALID_UTF8_REASON,
    INVALID_UTF8_TEMPLATE,
    SINGLE_COLUMN_SEPARATOR,
    Records,
    find_records,
)
from nbayes.readers.paths import get_extension
from nbayes.readers.splits import ReadOptions
from nbayes.schema.column_names import UNNAMED_PREFIX, make_unique_column_names, normalize_column_name

HEAD_BYTES = 64 << 10
HEADER_SEARCH_ROWS = 30
SEPARATORS = "\x01\t,;|"  # The first is Hive's.
FASTTEXT_LABEL_PREFIX = "__label__"
MAGIC_PATTERNS: dict[InputFormatName, bytes] = {
    "parquet": rb"PAR1[\x15\x19]",
    "orc": rb"ORC[\0-\x08\n\x11]|ORC..[\0-\x08]",
}
UNSUPPORTED_FORMAT_HINTS = {
    rb"(?s).{257}ustar[ \0]|PK\x03\x04|7z\xbc\xaf|Rar!\x1a": "an archive. Unpack it, and give the directory",
    rb"\xfd7zXZ|\x04\x22\x4d\x18": "compressed with xz or lz4. Use gzip, bzip2 or zstd",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Office file. Save it as xlsx or CSV",
    rb"(?i)(%.*\n|\s)*+@relation\s": "ARFF. Save it as CSV with a header",
    rb"[-+.\d]+( \d+:[-+.\de]+){2,} *\r?\n": "LIBSVM. Save it as CSV with a header",
    rb"(?s)(.\0){4}|(\0.){4}": "binary, or UTF-16 with no BOM, whose {encoding} is utf-16-le or utf-16-be",
    rb"(?i)\s*<(!doctype html|html|table)[\s>]": "HTML. Open it in a spreadsheet, and save it as CSV",
    rb"%PDF-|\x89PNG|\xff\xd8\xff|SQLite format|ARROW1|Obj\x01|SEQ\x06": "not text. Export it as CSV",
}


class FileLayout(NamedTuple):
    """A file's format and, for a table, its columns and where its rows start."""

    format: InputFormatName
    columns: tuple[str, ...] = ()
    separator: str = "\t"
    header: bytes = b""  # verbatim
    body_offset: int = 0  # the byte offset of the first row
    header_line_count: int = 0  # the number of lines before the first row
    is_document: bool = False  # whether JSON is one document that contains the rows, rather than JSON Lines
    header_names: tuple[str, ...] = ()  # of JSON: as in `ReadOptions`
    skipped_lines: tuple[tuple[int, str], ...] = ()  # (line number, reason) for those before the first row
    head: bytes = b""  # of a text file: its first lines, which are the same for every split


def detect_layout(head: bytes, file_name: str, options: ReadOptions) -> FileLayout:
    """Return a file's layout from its name and its `head`, which is its first whole lines in UTF-8."""
    format = options.format or FORMAT_BY_EXTENSION.get(get_extension(file_name)) or _sniff_format(head)
    if format == "positional":
        widths = [len(line.split()) for line in head.decode(errors="replace").split("\n")[:1000]]
        width = max(set(widths), key=lambda width: (width > 0, widths.count(width), width))
        return FileLayout(
            format, make_unique_column_names(["label", *(f"v{index}" for index in range(1, width))])
        )
    if format == "jsonl":
        return FileLayout(
            format,
            is_document=_is_json_document(head, options.header_names),
            header_names=options.header_names,
        )
    if format not in ("csv", None):
        return FileLayout(format, head=head)
    for pattern, hint in UNSUPPORTED_FORMAT_HINTS.items():
        if re.match(pattern, head):
            raise UnreadableFileError(f"it seems to be {hint.format(encoding=format_setting('encoding'))}.")
    if options.columns:
        return _detect_headerless_layout(head, options)
    layout = _detect_header_layout(head, options.header_names, expects_header=format == "csv")
    return layout or FileLayout("text", head=head)


def _sniff_format(head: bytes) -> InputFormatName | None:
    for format, pattern in MAGIC_PATTERNS.items():
        if re.match(pattern, head, re.DOTALL):
            return format
    if any(line.lstrip().startswith(FASTTEXT_LABEL_PREFIX.encode()) for line in head.split(b"\n", 5)[:5]):
        return "fasttext"
    with suppress(ValueError, RecursionError):
        msgspec.json.decode(head.lstrip().partition(b"\n")[0], type=dict)
        return "jsonl"
    return None


def _is_json_document(head: bytes, header_names: Sequence[str]) -> bool:
    """Return whether the first lines are an array, a part of an object, or objects that only wrap rows."""
    lines = [line.strip() for line in head.lstrip().split(b"\n", 3)[:3] if line.strip()]
    if not lines or lines[0].startswith(b"["):
        return bool(lines)
    for line in lines:
        with suppress(ValueError, RecursionError):
            keys = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
            nested_array = re.search(rb"\[\s*\{(.{0,2000})", line)
            if not nested_array or has_known_column(keys, header_names):
                return False
            nested_strings = nested_array[1].decode(errors="replace").split('"')
            return len(lines) == 1 or has_known_column(nested_strings, header_names)
    return lines[0].endswith((b"{", b"[", b","))


def _detect_headerless_layout(head: bytes, options: ReadOptions) -> FileLayout:
    """Return the layout for the `columns` setting. Prediction input may lack the label, or have a header."""
    columns = make_unique_column_names(options.columns)
    header_names = list(map(normalize_column_name, columns))
    if layout := _detect_header_layout(head, header_names, expects_header=False):
        common_names = set(header_names).intersection(map(normalize_column_name, layout.columns))
        if 2 * len(common_names) > len(layout.columns):
            return layout
    unlabelled_columns = tuple(name for name in columns if normalize_column_name(name) != options.label)
    row_widths = {
        separator: list(
            map(len, _split_first_rows(find_records(head[:HEAD_BYTES] + b"\n", separator), separator))
        )
        for separator in SEPARATORS + SINGLE_COLUMN_SEPARATOR
    }
    candidates = [
        FileLayout("csv", names, separator)
        for names in (columns, unlabelled_columns)
        for separator in row_widths
    ]
    layout = max(candidates, key=lambda layout: row_widths[layout.separator].count(len(layout.columns)))
    return layout if len(layout.columns) > 1 else layout._replace(separator=SINGLE_COLUMN_SEPARATOR)


def has_known_column(cells: Iterable[str], header_names: Sequence[str]) -> bool:
    return any(len(cell) < 200 and normalize_column_name(cell) in header_names for cell in cells)


def find_header_row(rows: Sequence[Sequence[str]], header_names: Sequence[str]) -> int:
    """Return the header's index: the widest early row with a known name, or else the first wide row.

    A row's width is its number of nonempty cells, and a wide row has over half of the maximum.
    """
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    first_wide_row = next((index for index, width in enumerate(widths) if 2 * width > max(widths)), 0)
    named_rows = [
        index for index, row in enumerate(rows[: first_wide_row + 5]) if has_known_column(row, header_names)
    ]
    if named_rows and not rows[named_rows[0]][0].strip():
        widths[named_rows[0]] += 1  # pandas gives its index column no name.
    wide_rows = [index for index, width in enumerate(widths) if 2 * width > max(widths)] or [0]
    # A report's preamble can name the label column too, but has fewer cells than the header.
    return max(
        (index for index in named_rows if index in wide_rows),
        key=widths.__getitem__,
        default=(named_rows or wide_rows)[0],
    )


def _detect_header_layout(
    head: bytes, header_names: Sequence[str], expects_header: bool
) -> FileLayout | None:
    """Return the layout of a table with a header. Unless `expects_header`, that must have a known name."""
    lines = head[:HEAD_BYTES].decode(errors="replace").replace("\r", "\n").split("\n")
    lines = [line for line in lines if line.strip()][:HEADER_SEARCH_ROWS]
    named_lines = [
        index
        for index, line in enumerate(lines)
        if has_known_column(re.split(f'[{SEPARATORS}"]', line), header_names)
    ]
    if not (named_lines or (expects_header and lines)):
        return None
    separator = _detect_separator(lines[min(named_lines, default=0) :])
    records = find_records(head, separator)
    if not (rows := _split_first_rows(records, separator)):
        return None
    index = find_header_row(rows, header_names)
    if expects_header or (
        has_known_column(rows[index], header_names) and _is_table(rows, index, separator, first_line=lines[0])
    ):
        return _make_table_layout(head, records, rows, header_index=index, separator=separator)
    return None


def _detect_separator(lines: list[str]) -> str:
    """Return the separator of `lines`, of which the first is the header."""
    unquoted_lines = re.sub('"[^"]*"', "", "\n".join(lines)).split("\n")
    candidates = [separator for separator in SEPARATORS if separator in unquoted_lines[0]]
    if len(candidates) > 1 and candidates[0] not in "\x01\t":
        with suppress(csv.Error):
            return csv.Sniffer().sniff("\n".join(unquoted_lines[:10]), "".join(candidates)).delimiter
    return candidates[0] if candidates else SINGLE_COLUMN_SEPARATOR


def _is_table(rows: list[list[str]], header_index: int, separator: str, first_line: str) -> bool:
    """Return whether `rows` are a table rather than plain text. Only titles may be above the header."""
    width = len(rows[header_index])
    next_rows = rows[header_index + 1 : header_index + 3] or rows
    return (
        (header_index == 0 or (width > 1 and all(len(row) == 1 or not row[1] for row in rows[:header_index])))
        and (separator in "\x01\t" or "\t" not in first_line)
        and (separator == "\t" or width in (1, *map(len, next_rows)))
    )


def _make_table_layout(
    head: bytes, records: Records, rows: list[list[str]], header_index: int, separator: str
) -> FileLayout:
    header_line = int(records.line_numbers[header_index])
    if records.rejected.get(header_index) == INVALID_UTF8_REASON:
        raise UnreadableFileError(
            f"line {header_line} is {INVALID_UTF8_TEMPLATE.format(encoding=format_setting('encoding'))}."
        )
    spans = records.spans
    header = spans.data[spans.starts[header_index] : spans.ends[header_index]].tobytes()
    line_count = header_line + len(header.splitlines()) - 1
    names = unescape_header(rows[header_index])
    body_rows = rows[header_index + 1 :]
    skipped_lines = [(line, PREAMBLE_REASON) for line in records.line_numbers[:header_index].tolist()]
    if body_rows and is_ruler(body_rows[0], names):  # SQL clients underline the header.
        line_count = int(records.line_numbers[header_index + 1])
        skipped_lines.append((line_count, RULER_REASON))
    elif len(body_rows) > 1 and all(
        len(row) == len(names) + 1 and row[0].isdigit() and row[-1] for row in body_rows
    ):
        names = [f"{UNNAMED_PREFIX}0", *names]  # R numbers the rows, and gives that column no name.
    return FileLayout(
        format="csv",
        columns=make_unique_column_names(names),
        separator=separator,
        header=header,
        body_offset=sum(map(len, head.splitlines(keepends=True)[:line_count])),
        header_line_count=line_count,
        skipped_lines=tuple(skipped_lines),
    )


def _split_first_rows(records: Records, separator: str) -> list[list[str]]:
    return [split_record(record, separator) for record in records.spans[:HEADER_SEARCH_ROWS].to_list()]


def split_record(record: str, separator: str) -> list[str]:
    """Return the cells of a CSV record."""
    try:
        return next(csv.reader([record], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # A cell exceeds the field size limit, so this is not a header.
        return [record]
