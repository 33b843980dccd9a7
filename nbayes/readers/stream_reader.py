"""Reading rows to predict from a pipe, with low latency."""

import io
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from msgspec.structs import replace

from nbayes.config.settings import Settings
from nbayes.errors import UnreadableFileError, attach_file_name
from nbayes.messages import format_setting
from nbayes.readers.conversion import convert_batch, get_projection, make_column_request
from nbayes.readers.documents import iter_documents, make_document_batch
from nbayes.readers.file_reader import parse_line_blocks
from nbayes.readers.formats.layout import detect_layout
from nbayes.readers.formats.mail import is_mail
from nbayes.readers.formats.registry import BINARY_FORMATS, DOCUMENT_FORMATS, INPUT_FORMATS
from nbayes.readers.formats.streams import align_to_lines, read_chunks, transcode_to_utf8
from nbayes.readers.raw_batch import RawBatch
from nbayes.readers.splits import Split, get_read_options
from nbayes.schema.batch import Batch
from nbayes.schema.definition import ColumnRequest, Schema


def read_stream(
    stream: BinaryIO,
    name: str,
    settings: Settings,
    schema: Schema,
    skipped_lines: dict[int, str] | None = None,
) -> Iterator[Batch]:
    """Yield each batch of `stream` as soon as its lines have arrived.

    The lines that are not rows are added to `skipped_lines`, as they may arrive without any row.
    """
    request = None
    with attach_file_name(name):
        for raw_batch in _read_raw_batches(stream, name, settings, schema):
            if skipped_lines is not None:
                skipped_lines |= raw_batch.skipped_lines
            if len(raw_batch):
                request = request or make_column_request([raw_batch], settings, schema, labelled=False)
                yield convert_batch(raw_batch, request)


def _read_raw_batches(stream: BinaryIO, name: str, settings: Settings, schema: Schema) -> Iterator[RawBatch]:
    options = get_read_options(name, settings, schema)
    projection = get_projection(
        ColumnRequest(schema, labelled=False, keep=(*settings.keep, settings.id or "id"))
    )
    if options.format in BINARY_FORMATS:
        split = Split(files=(), read_options=(options,), size=0)
        return INPUT_FORMATS[options.format].read(
            io.BytesIO(stream.read()), options.format, split, projection
        )
    buffered = stream if hasattr(stream, "peek") else io.BufferedReader(stream)  # type: ignore[type-var]
    chunks = read_chunks(buffered, options, is_live=True)
    first_chunk = next(chunks, b"")
    chunks = chain([first_chunk], chunks)
    if not options.format and schema.format == "mail" and is_mail(first_chunk):
        options = replace(options, format="mail")
    if options.format in DOCUMENT_FORMATS:
        return (make_document_batch([document], options) for document in iter_documents(chunks, options))
    blocks = align_to_lines(transcode_to_utf8(chunks, options))
    head = b""
    while not head.strip() and (block := next(blocks, b"")):
        head += block
    layout = detect_layout(head, name, options)._replace(head=b"")
    if layout.format in BINARY_FORMATS:
        raise UnreadableFileError(f"give {format_setting('format', layout.format)} to read that from a pipe.")
    return parse_line_blocks(chain([head], blocks), layout, projection, is_live=True)
