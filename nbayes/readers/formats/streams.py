"""Decompressing and decoding a file's bytes into blocks of whole lines in UTF-8."""

import bz2
import codecs
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

from isal import igzip, isal_zlib

from nbayes.errors import UnreadableFileError
from nbayes.messages import format_setting
from nbayes.readers.splits import ReadOptions
from nbayes.schema.definition import MAX_RECORD_BYTES

BLOCK_BYTES = 1 << 20
COMPRESSION_MAGIC_PATTERN = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh\d(1AY&SY|\x17rE8P))|(?P<zstd>[(P][\xb5*][/M][\xfd\x18])"
)
ENCODING_BY_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
BOM_PATTERN = re.compile(b"|".join(ENCODING_BY_BOM))

# Undecodable bytes become a byte that is invalid in UTF-8, so that only their row is rejected.
codecs.register_error("nbayes", lambda error: ("\udcff", error.end))


def make_record_size_error() -> UnreadableFileError:
    return UnreadableFileError(f"a record is longer than the limit of {MAX_RECORD_BYTES >> 20} MB.")


def detect_compression(head: bytes, options: ReadOptions) -> str | None:
    """Return the codec that the magic number in `head` identifies, or else the one in `options`."""
    match = COMPRESSION_MAGIC_PATTERN.match(head)
    return match.lastgroup if match else options.compression


def read_chunks(
    stream: BinaryIO, options: ReadOptions, size: int = BLOCK_BYTES, *, is_live: bool = False
) -> Iterator[bytes]:
    """Yield `stream` decompressed. If `is_live`, yield what has arrived without waiting for `size` bytes."""
    source: Any = stream
    if is_live:
        magic = source.peek(16)
    else:
        magic = stream.read(16)
        stream.seek(0)
    if not (compression := detect_compression(magic, options)):
        yield from iter(partial(source.read1 if is_live else source.read, size), b"")
        return
    openers: dict[str, Any] = {"gzip": igzip.open, "bzip2": bz2.open, "zstd": _open_zstd}
    try:
        if compression in openers:
            yield from iter(partial(openers[compression](stream).read, size), b"")
        else:
            yield from (
                _decompress_snappy(stream) if compression == "snappy" else _decompress_deflate(stream, size)
            )
    except (EOFError, OSError, isal_zlib.error, zlib.error) as error:  # type: ignore[misc]
        if getattr(error, "errno", None):
            raise
        raise UnreadableFileError(f"its {compression} data is corrupt or truncated ({error}).") from None


def _open_zstd(stream: BinaryIO) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(BorrowedStream(stream), "zstd")


def _decompress_snappy(stream: BinaryIO) -> Iterator[bytes]:
    """Decompress Hadoop's framing: each block's length, then its length-prefixed compressed chunks."""
    import cramjam

    while length := stream.read(4):
        remaining = int.from_bytes(length)
        while remaining > 0:
            compressed = stream.read(min(int.from_bytes(stream.read(4)), MAX_RECORD_BYTES))
            try:
                if not 0 < cramjam.snappy.decompress_raw_len(compressed) <= min(remaining, MAX_RECORD_BYTES):
                    raise EOFError("a block has the wrong length")
                yield (chunk := bytes(cramjam.snappy.decompress_raw(compressed)))
            except cramjam.DecompressionError as error:
                raise EOFError(error) from None
            remaining -= len(chunk)


def _decompress_deflate(stream: BinaryIO, size: int) -> Iterator[bytes]:
    """Decompress Hadoop's default codec, which writes one or more zlib streams."""
    pending = stream.read(size)
    while pending:
        inflater = zlib.decompressobj()
        while not inflater.eof:
            chunk = inflater.decompress(pending, size)
            pending = inflater.unconsumed_tail or inflater.unused_data or stream.read(size)
            if chunk:
                yield chunk
            elif not pending and not inflater.eof:
                raise EOFError("it ends early")


class BorrowedStream(io.RawIOBase):
    """A view of `stream`, up to the offset `end` if that is set. Closing it leaves `stream` open."""

    def __init__(self, stream: BinaryIO, end: int | None = None) -> None:
        self._stream = stream
        self._end = end

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        capacity = None if self._end is None else max(0, self._end - self._stream.tell())
        return self._stream.readinto(memoryview(buffer)[:capacity])  # type: ignore[attr-defined]


def read_chunks_between(stream: BinaryIO, start: int, end: int, size: int) -> Iterator[bytes]:
    """Yield the bytes from offset `start` to `end`, in chunks of `size`."""
    stream.seek(start)
    for offset in range(start, end, size):
        yield stream.read(min(size, end - offset))


def detect_encoding(head: bytes, encoding: str | None) -> str:
    """Return the encoding that a BOM in `head` identifies, or else `encoding`, or else UTF-8."""
    match = BOM_PATTERN.match(head)
    return ENCODING_BY_BOM[match[0]] if match else encoding or "utf-8"


def transcode_to_utf8(chunks: Iterator[bytes], options: ReadOptions) -> Iterator[bytes]:
    """Yield a file's `chunks` in UTF-8, with no BOM."""
    chunk = next(chunks, b"")
    encoding = detect_encoding(chunk, options.encoding)
    if options.prefers_utf8 and not BOM_PATTERN.match(chunk) and b"\0" not in chunk and b"\x1b" not in chunk:
        while chunk.isascii() and chunk:  # The earliest non-ASCII chunk decides.
            yield chunk
            chunk = next(chunks, b"")
        with suppress(UnicodeError):
            if not codecs.utf_8_decode(chunk)[0].isascii():
                encoding = "utf-8"
    chunks = chain([chunk.removeprefix(codecs.BOM_UTF8)], chunks)
    if encoding == "utf-8":
        yield from chunks
        return
    try:
        for text in codecs.iterdecode(chunks, encoding, "nbayes"):
            yield text.encode(errors="surrogateescape")
    except UnicodeError as error:
        raise UnreadableFileError(
            f"it can't be read as {encoding} ({error}). Check {format_setting('encoding')}."
        ) from None


def has_cr_line_endings(head: bytes) -> bool:
    """Return whether lines end with a lone carriage return, as Excel for Mac saves them."""
    return b"\n" not in head and b"\r" in head[:-1]


def align_to_lines(chunks: Iterable[bytes], has_cr_endings: bool | None = None) -> Iterator[bytes]:
    """Yield `chunks` regrouped into blocks that each end with a newline.

    `has_cr_endings` says whether lines end with a lone carriage return. With None, that is detected.
    """
    pending: list[bytes | memoryview] = []
    pending_bytes = 0
    for chunk in chunks:
        has_cr_endings = has_cr_line_endings(chunk) if has_cr_endings is None else has_cr_endings
        chunk = chunk.replace(b"\r", b"\n") if has_cr_endings else chunk
        block_end = chunk.rfind(b"\n") + 1
        if pending_bytes + (chunk.find(b"\n") if block_end else len(chunk)) > MAX_RECORD_BYTES:
            raise make_record_size_error()
        if block_end:
            block = b"".join([*pending, memoryview(chunk)[:block_end]])
            pending = []
            pending_bytes = 0
            yield block
        pending.append(chunk[block_end:])
        pending_bytes += len(chunk) - block_end
    if pending_bytes:
        yield b"".join([*pending, b"\n"])
