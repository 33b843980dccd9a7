"""Converting a JSON document, such as an array or an API response that wraps one, to JSON Lines."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from nbayes.errors import UnreadableFileError
from nbayes.readers.formats.layout import has_known_column
from nbayes.readers.formats.streams import BLOCK_BYTES, align_to_lines
from nbayes.schema.definition import MAX_RECORD_BYTES


def convert_document_to_lines(blocks: Iterable[bytes], header_names: Sequence[str]) -> Iterator[bytes]:
    """Return the rows of the document in `blocks`, one on each line, in blocks of whole lines."""
    content = bytearray()
    for block in blocks:
        content += block
        if len(content) > MAX_RECORD_BYTES:
            raise UnreadableFileError(
                f"a JSON document over {MAX_RECORD_BYTES >> 20} MB. Write one object on each line."
            )
    try:
        values = [msgspec.json.decode(content, type=msgspec.Raw)]
    except (msgspec.DecodeError, RecursionError) as error:
        try:  # several multi-line objects, as jq prints them
            values = msgspec.json.decode(b"[%s]" % content.replace(b"}\n{", b"},{"), type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError):
            raise UnreadableFileError(
                f"expected one JSON object on each line, or an array of them ({error})."
            ) from None
    rows = (row for value in values for row in _extract_rows(value, header_names))
    text = b"\n".join(bytes(row).translate(None, b"\r\n") for row in rows)
    return align_to_lines(text[offset : offset + BLOCK_BYTES] for offset in range(0, len(text), BLOCK_BYTES))


def _extract_rows(value: msgspec.Raw, header_names: Sequence[str]) -> list[msgspec.Raw]:
    """Return an array's items. An object with a key in `header_names` is a row; any other wraps an array."""
    if _starts_with(value, b"["):
        return msgspec.json.decode(value, type=list[msgspec.Raw])
    if not _starts_with(value, b"{") or _is_row(value, header_names):
        return [value]
    return max(
        _iter_object_arrays(value, max_depth=3),
        key=lambda rows: (_is_row(rows[0], header_names), len(rows)),
        default=[value],
    )


def _iter_object_arrays(value: msgspec.Raw, max_depth: int) -> Iterator[list[msgspec.Raw]]:
    if _starts_with(value, b"["):
        items = msgspec.json.decode(value, type=list[msgspec.Raw])
        if items and _starts_with(items[0], b"{"):
            yield items
    elif _starts_with(value, b"{") and max_depth:
        for child in msgspec.json.decode(value, type=dict[str, msgspec.Raw]).values():
            yield from _iter_object_arrays(child, max_depth - 1)


def _is_row(value: msgspec.Raw, header_names: Sequence[str]) -> bool:
    return has_known_column(msgspec.json.decode(value, type=dict[str, msgspec.Raw]), header_names)


def _starts_with(value: msgspec.Raw, bracket: bytes) -> bool:
    return bytes(memoryview(value)[:64]).lstrip().startswith(bracket)
