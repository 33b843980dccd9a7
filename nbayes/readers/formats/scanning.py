"""Kernels that find the record boundaries in a block, and validate its UTF-8."""

from typing import NamedTuple

import numpy as np

from nbayes.messages import format_setting_key
from nbayes.native import U8, OutI64, OutU8, inline, kernel
from nbayes.native.intrinsics import LANES, load_word, match_bytes
from nbayes.native.search import find_byte
from nbayes.native.strings import StringArray

TAB, NEWLINE, CARRIAGE_RETURN, SPACE, QUOTE = b'\t\n\r "'
HIGH_BITS = np.uint64(0x8080808080808080)
SINGLE_COLUMN_SEPARATOR = "\x1f"  # a control character that text doesn't contain
SINGLE_COLUMN_SEPARATOR_BYTE = ord(SINGLE_COLUMN_SEPARATOR)
UTF8_CHUNK_BYTES = 1024  # A chunk that is all ASCII needs no further validation.
INVALID_UTF8_TEMPLATE = (
    "not valid UTF-8, or the encoding named; give the right {encoding}, such as latin-1 or gbk"
)
INVALID_UTF8_REASON = INVALID_UTF8_TEMPLATE.format(encoding=format_setting_key("encoding"))
UNCLOSED_QUOTE_REASON = 'a quote opens a cell and none closes it; inside a quoted cell, write a quote as ""'


class Records(NamedTuple):
    """The records in one block of bytes."""

    spans: StringArray  # valid UTF-8, without line ends; blank records are left out
    line_numbers: np.ndarray  # of each record's first line, from 1 at the start of the block
    line_count: int
    rejected: dict[int, str]  # record index → reason
    remainder: bytes  # a last record whose quoted cell continues in the next block


def find_records(
    block: bytes, separator: str | None = None, is_final: bool = True, has_quoting: bool = True
) -> Records:
    """Return the lines of `block`, which ends with a newline, or with a `separator` its CSV records.

    Unless `is_final`, a record whose quote is still open at the end becomes the remainder.
    """
    data = np.frombuffer(block, np.uint8)
    capacity = _count_line_ends(data, CARRIAGE_RETURN if separator else NEWLINE)
    starts, ends, line_numbers = np.empty((3, capacity), np.int64)
    has_unclosed_quote = np.zeros(capacity, np.uint8)
    if separator:
        count, line_count, consumed_bytes = _find_csv_records(
            data, ord(separator), has_quoting, is_final, starts, ends, line_numbers, has_unclosed_quote
        )
    else:
        count, line_count = _find_lines(data, starts, ends, line_numbers)
        consumed_bytes = len(block)
    spans = StringArray(data, starts[:count], ends[:count])
    rejected = dict.fromkeys(np.flatnonzero(has_unclosed_quote).tolist(), UNCLOSED_QUOTE_REASON)
    if not _is_utf8(data) and (invalid_rows := find_invalid_utf8(spans)):
        spans = find_records(block.decode(errors="replace").encode(), separator, is_final, has_quoting).spans
        rejected |= dict.fromkeys(invalid_rows, INVALID_UTF8_REASON)
    return Records(
        spans=spans,
        line_numbers=line_numbers[:count],
        line_count=line_count,
        rejected=rejected,
        remainder=block[consumed_bytes:],
    )


def find_invalid_utf8(strings: StringArray) -> list[int]:
    """Return the indices of the `strings` that aren't valid UTF-8."""
    if not len(strings):
        return []
    base_offset = strings.starts.min()  # A slice of a column shares the whole buffer.
    data = strings.data[base_offset : strings.ends.max()]
    starts = strings.starts - base_offset
    ends = strings.ends - base_offset
    boundaries = np.concatenate([starts, ends])
    # A boundary at a continuation byte would split a character.
    if _is_utf8(data) and not np.any(data[boundaries[boundaries < len(data)]] >> 6 == 2):
        return []
    return [
        index
        for index, (start, end) in enumerate(zip(starts, ends, strict=True))
        if not _is_utf8(data[start:end])
    ]


@kernel
def _count_line_ends(data: U8, terminator: int) -> int:
    """Return an upper bound on the number of newline or `terminator` bytes, to allocate arrays."""
    count = len(data) % LANES
    for offset in range(0, len(data) - count, LANES):
        mask = match_bytes(data, offset, NEWLINE) | match_bytes(data, offset, terminator)
        while mask:
            mask &= mask - np.uint64(1)
            count += 1
    return count


@kernel
def _find_lines(data: U8, starts: OutI64, ends: OutI64, line_numbers: OutI64) -> tuple[int, int]:
    """Write the spans of the nonblank lines. Return their count and the count of all lines."""
    count = line = start = 0
    while start < len(data):
        newline = find_byte(data, start, len(data), NEWLINE, NEWLINE)
        end = newline - (newline > start and data[newline - 1] == CARRIAGE_RETURN)
        line += 1
        offset = start
        while offset < end and data[offset] <= SPACE:
            offset += 1
        if offset < end:
            starts[count] = start
            ends[count] = end
            line_numbers[count] = line
            count += 1
        start = newline + 1
    return count, line


@inline
def _skip_line_end(data: np.ndarray, end: int) -> int:
    return end + 1 + (data[end] == CARRIAGE_RETURN and data[end + 1] == NEWLINE)


@inline
def _is_blank_record(data: np.ndarray, start: int, end: int, separator: int) -> bool:
    """Return whether every cell is empty. In a table of one column, `""` is a row with empty text."""
    offset = start
    while offset < end:
        if data[offset] <= SPACE or data[offset] == separator:
            offset += 1
        elif (
            separator != SINGLE_COLUMN_SEPARATOR_BYTE
            and data[offset] == QUOTE
            and data[offset + 1] == QUOTE
            and data[offset + 2] != QUOTE
        ):
            offset += 2
        else:
            break
    return offset >= end


@kernel
def _find_csv_records(
    data: U8,
    separator: int,
    has_quoting: bool,
    is_final: bool,
    starts: OutI64,
    ends: OutI64,
    line_numbers: OutI64,
    has_unclosed_quote: OutU8,
) -> tuple[int, int, int]:
    """Find CSV records as Arrow would, except that a quote that never closes invalidates only its line.

    Return the count of nonblank records, and the numbers of lines and of bytes consumed.
    """
    size = len(data)
    count = line = start = 0
    while start < size:
        end = line_end = find_byte(data, start, size, NEWLINE, CARRIAGE_RETURN)
        quote = find_byte(data, start, end, QUOTE, QUOTE) if has_quoting else end
        is_unclosed = False
        while quote < end:
            if quote == start or data[quote - 1] == separator:
                quote = find_byte(data, quote + 1, size, QUOTE, QUOTE)
                while quote < size and data[quote + 1] == QUOTE:
                    quote = find_byte(data, quote + 2, size, QUOTE, QUOTE)
                if quote == size and not is_final:
                    return count, line, start
                if quote > end:
                    next_byte = data[quote + 1] if quote < size else QUOTE
                    if next_byte != separator and next_byte != NEWLINE and next_byte != CARRIAGE_RETURN:
                        is_unclosed = True
                        end = line_end
                        break
                    end = find_byte(data, quote, size, NEWLINE, CARRIAGE_RETURN)
            quote = find_byte(data, quote + 1, end, QUOTE, QUOTE)
        line += 1
        if not _is_blank_record(data, start, end, separator):
            starts[count] = start
            ends[count] = end
            line_numbers[count] = line
            has_unclosed_quote[count] = is_unclosed
            count += 1
        while line_end < end:
            line_end = find_byte(data, _skip_line_end(data, line_end), size, NEWLINE, CARRIAGE_RETURN)
            line += 1
        start = _skip_line_end(data, end)
    return count, line, size


@inline
def _is_invalid_byte(third_last: int, second_last: int, previous: int, byte: int) -> bool:
    """Return whether `byte` is invalid after the three before it. Being branchless, this vectorizes."""
    expects_continuation = (previous >= 0xC0) | (second_last >= 0xE0) | (third_last >= 0xF0)
    is_forbidden = (byte == 0xC0) | (byte == 0xC1) | (byte > 0xF4)
    is_overlong = (previous == 0xE0) & (byte < 0xA0) | (previous == 0xF0) & (byte < 0x90)
    is_unassignable = (previous == 0xED) & (byte > 0x9F) | (previous == 0xF4) & (byte > 0x8F)
    return (
        (expects_continuation != (byte >= 0x80) & (byte < 0xC0))
        | is_forbidden
        | is_overlong
        | is_unassignable
    )


@inline
def _is_invalid_at_boundary(text: np.ndarray, offset: int) -> bool:
    third_last = text[offset - 3] if offset > 2 else 0
    second_last = text[offset - 2] if offset > 1 else 0
    return _is_invalid_byte(
        third_last, second_last, text[offset - 1] if offset else 0, text[offset] if offset < len(text) else 0
    )


@kernel
def _is_utf8(data: U8) -> bool:
    is_invalid = _is_invalid_at_boundary(data, len(data))
    for offset in range(min(3, len(data))):
        is_invalid |= _is_invalid_at_boundary(data, offset)
    for start in range(0, len(data), UTF8_CHUNK_BYTES):
        text = data[start : start + UTF8_CHUNK_BYTES + 3]
        bits = HIGH_BITS if len(text) < UTF8_CHUNK_BYTES + 3 else load_word(text, UTF8_CHUNK_BYTES - 5)
        for offset in range(len(text) // 8):
            bits |= load_word(text, 8 * offset)
        if bits & HIGH_BITS:
            for offset in range(len(text) - 3):
                is_invalid |= _is_invalid_byte(
                    text[offset], text[offset + 1], text[offset + 2], text[offset + 3]
                )
    return not is_invalid
