"""Reading mail: a message's subject, sender and decoded text, and the messages of an mbox file."""

import codecs
import re
from collections.abc import Iterable, Iterator
from email.errors import MessageError
from email.header import decode_header
from email.message import Message
from email.parser import HeaderParser

from nbayes.readers.formats.streams import make_record_size_error
from nbayes.schema.definition import MAX_RECORD_BYTES

COLUMNS = ("subject", "sender", "text", "message-id")
EXTENSIONS = (".eml", ".mbox", ".mbx")
ENVELOPE_PATTERN = re.compile(rb"From \S[^\n]*\n(?=[!-9;-~]+:)")  # the line that starts a message in an mbox
NEXT_ENVELOPE_PATTERN = re.compile(b"\n" + ENVELOPE_PATTERN.pattern)
HEADERS_PATTERN = re.compile(rb"(?:[!-9;-~]+:.*(?:\n[ \t].*)*(?:\n|\Z))*+")
COMMON_HEADER_PATTERN = re.compile(
    rb"(?im)^(from|to|date|subject|received|message-id|mime-version|return-path):"
)
# Only these are passed to the `email` package, whose time is proportional to the number of lines.
PARSED_HEADER_PATTERN = re.compile(
    rb"(?i)\n((?:subject|from|message-id|content-[dt][-a-z]+):.*(?:\n[ \t].*)*)"
)
BLOCK_TAG_PATTERN = re.compile(r"(?i)<(?=/?(?:p|br|div|td|th|li|h\d|title|blockquote)\b)")
MAX_STUB_LENGTH = 300  # of a first alternative that may only refer to the others
MAX_MIME_DEPTH = 20


def is_mail(head: bytes) -> bool:
    """Return whether a file that starts with `head` has mail headers."""
    headers, _ = _split_headers(_strip_envelope(head))
    return len({name.lower() for name in COMMON_HEADER_PATTERN.findall(headers)}) >= 2


def iter_messages(chunks: Iterable[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """Yield each message's byte offset, line number and content. A non-mbox file is one message on line 0."""
    buffer = bytearray()
    buffer_offset = 0
    line = 1
    is_mbox = None
    for chunk in chunks:
        is_mbox = bool(ENVELOPE_PATTERN.match(chunk)) if is_mbox is None else is_mbox
        search_start = max(0, len(buffer) - 1000)  # An envelope line may span two chunks.
        buffer += chunk
        start = 0
        for match in NEXT_ENVELOPE_PATTERN.finditer(buffer, search_start) if is_mbox else ():
            end = match.start() + 1
            yield buffer_offset + start, line, bytes(buffer[start:end])
            line += buffer.count(b"\n", start, end)
            start = end
        buffer_offset += start
        del buffer[:start]
        if len(buffer) > MAX_RECORD_BYTES:
            raise make_record_size_error()
    if buffer:
        yield buffer_offset, line if is_mbox else 0, bytes(buffer)


def parse_message(content: bytes, encoding: str | None) -> tuple[bytes, ...]:
    """Return a message's `COLUMNS` in UTF-8. `encoding` is for text that declares no charset."""
    content = _strip_envelope(content.removeprefix(codecs.BOM_UTF8))
    headers, body = _split_headers(content)
    if not COMMON_HEADER_PATTERN.search(headers):
        headers = b""
        body = content
    message = _parse_headers(headers)
    encoding = message.get_content_charset() or encoding
    cells = (
        _decode_header_value(message, "subject", encoding),
        _decode_header_value(message, "from", encoding),
        _extract_text(message, body, encoding, depth=0),
        _decode_header_value(message, "message-id", encoding),
    )
    return tuple(cell.encode(errors="replace") for cell in cells)


def _strip_envelope(content: bytes) -> bytes:
    envelope = ENVELOPE_PATTERN.match(content)
    return content[envelope.end() :] if envelope else content


def _split_headers(content: bytes) -> tuple[bytes, bytes]:
    """Return the headers and the body of a message or a MIME part."""
    match = HEADERS_PATTERN.match(content)
    assert match  # The pattern matches the empty string.
    return match[0], content[match.end() :].removeprefix(b"\r").removeprefix(b"\n")


def _parse_headers(headers: bytes) -> Message:
    return HeaderParser().parsestr(
        b"\n".join(PARSED_HEADER_PATTERN.findall(b"\n" + headers)).decode("latin-1")
    )


def _decode_header_value(message: Message, name: str, encoding: str | None) -> str:
    value = " ".join(message.get(name, "").replace("\r", "").split("\n"))
    if not value.isascii():
        value = _decode_text(value.encode("latin-1"), None, encoding)
    if "=?" in value:  # RFC 2047 encoded words
        try:
            words = decode_header(value)
        except MessageError:
            return value
        value = "".join(
            word if isinstance(word, str) else _decode_text(word, charset or "raw-unicode-escape", encoding)
            for word, charset in words
        )
    return " ".join(value.split())


def _extract_text(part: Message, body: bytes, encoding: str | None, depth: int) -> str:
    """Return the text of a MIME part and its subparts. Attachments are skipped without being decoded."""
    content_type = part.get_content_type()
    if content_type.startswith(("multipart/", "message/")) and depth < MAX_MIME_DEPTH:
        boundary = part.get_boundary()
        sections = (b"\n" + body).split(b"\n--" + boundary.encode(errors="replace"))[1:] if boundary else []
        subparts = [section.partition(b"\n")[2] for section in sections if not section.startswith(b"--")]
        texts = (
            _extract_text(_parse_headers(headers), subpart_body, encoding, depth + 1)
            for headers, subpart_body in map(_split_headers, subparts or [body])
        )
        if content_type != "multipart/alternative":
            return "\n".join(texts)
        # Alternatives have the same content, unless the first is a stub.
        if len(first_text := next(texts)) > MAX_STUB_LENGTH:
            return first_text
        return max([first_text, *texts], key=lambda text: len(text.split()))
    if not content_type.startswith("text/") or (depth and part.get_content_disposition() == "attachment"):
        return ""
    part.set_payload(body.decode("ascii", "surrogateescape"))
    text = _decode_text(part.get_payload(decode=True), part.get_content_charset(), encoding)  # type: ignore[arg-type]
    return _strip_html(text) if content_type == "text/html" else text


def _decode_text(content: bytes, charset: str | None, default_encoding: str | None) -> str:
    """Decode `content`, whose `charset` is often absent or wrong. Mail clients fall back to Windows-1252."""
    for encoding in filter(None, (charset, "utf-8", default_encoding)):
        try:
            return content.decode("gb18030" if encoding in ("gb2312", "gbk") else encoding)
        except (LookupError, ValueError):
            continue
    return content.decode("cp1252", "replace")


def _strip_html(html: str) -> str:
    from selectolax.lexbor import LexborHTMLParser

    # Only block tags separate words. Inline tags, as in <b>f</b>ree, don't.
    tree = LexborHTMLParser(BLOCK_TAG_PATTERN.sub(" <", html))
    tree.strip_tags(["script", "style"])
    return tree.text()
