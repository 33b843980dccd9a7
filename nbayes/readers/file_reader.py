"""Reading a split of files as raw batches, by dispatching each file to its format's reader."""

import io
from collections.abc import Iterator
from itertools import chain, groupby
from typing import BinaryIO

from msgspec.structs import replace

from nbayes.errors import FileErrors, UnreadableFileError, collect_file_errors
from nbayes.readers.data_source import RawBatches
from nbayes.readers.documents import read_documents
from nbayes.readers.file_access import open_input_file
from nbayes.readers.formats.delimited import find_record_start, read_delimited
from nbayes.readers.formats.layout import HEAD_BYTES, FileLayout, detect_layout
from nbayes.readers.formats.registry import (
    BINARY_FORMATS,
    DOCUMENT_FORMATS,
    FORMAT_BY_EXTENSION,
    INPUT_FORMATS,
)
from nbayes.readers.formats.streams import (
    BLOCK_BYTES,
    BorrowedStream,
    align_to_lines,
    read_chunks,
    read_chunks_between,
    transcode_to_utf8,
)
from nbayes.readers.paths import get_extension, parse_hive_partitions
from nbayes.readers.raw_batch import ColumnProjection, RawBatch
from nbayes.readers.splits import InputFile, ReadOptions, Split
from nbayes.schema.definition import MAX_RECORD_BYTES


def read_file_batches(split: Split, projection: ColumnProjection, file_errors: FileErrors) -> RawBatches:
    """Implement `DataSource.read_batches` for files."""
    bytes_read = 0
    for format, indices in groupby(range(len(split.files)), lambda index: split.read_options[index].format):
        if format in DOCUMENT_FORMATS:
            for batch, index, size in read_documents(split, list(indices), file_errors):
                bytes_read += size
                yield batch, split.files[index], bytes_read
            continue
        for index in indices:
            file = split.files[index]
            file_split = replace(split, files=(file,), read_options=(split.read_options[index],))
            with collect_file_errors(file_errors), open_input_file(file) as stream:
                first_offset = None
                for batch in _read_annotated_batches(stream, file_split, projection):
                    batch.file_indices = index
                    if first_offset is None:
                        first_offset = stream.tell()
                    yield batch, file, bytes_read + stream.tell() - first_offset
            bytes_read += file.size


def read_head(stream: BinaryIO, options: ReadOptions) -> bytes:
    """Return the first lines in UTF-8, and rewind `stream`."""
    blocks = align_to_lines(transcode_to_utf8(read_chunks(stream, options, HEAD_BYTES), options))
    head = next(blocks, b"")
    if head.count(b"\n") < 3:
        head += next(blocks, b"")
    stream.seek(0)
    return head


def detect_file_layout(stream: BinaryIO, file: InputFile, options: ReadOptions) -> FileLayout:
    format = options.format or FORMAT_BY_EXTENSION.get(get_extension(file.name))
    return detect_layout(b"" if format in BINARY_FORMATS else read_head(stream, options), file.name, options)


def get_block_bytes(layout: FileLayout) -> int:
    """Return the bytes to parse at once. Each column of a block has a fixed cost, so wide tables get more."""
    return min(max(BLOCK_BYTES, len(layout.columns) << 10), 2 * BLOCK_BYTES)


def parse_line_blocks(
    blocks: Iterator[bytes],
    layout: FileLayout,
    projection: ColumnProjection,
    *,
    ends_file: bool = True,
    is_live: bool = False,
) -> Iterator[RawBatch]:
    """Return the batches in `blocks` of whole UTF-8 lines. With `is_live`, they arrive from a pipe."""
    if layout.format != "csv":
        return INPUT_FORMATS[layout.format].read(blocks, layout, projection)
    head = next(blocks, b"")
    while len(head) < layout.body_offset and (block := next(blocks, b"")):
        head += block
    return read_delimited(chain([head[layout.body_offset :]], blocks), layout, projection, ends_file, is_live)


def _read_annotated_batches(
    stream: BinaryIO, split: Split, projection: ColumnProjection
) -> Iterator[RawBatch]:
    """Read a one-file split, adding Hive partition columns and marking the rows that are already scored."""
    scored_line, scored_record = _find_last_scored_row(stream, split)
    for index, batch in enumerate(_parse_file(stream, split, projection)):
        batch.starts_file = index == 0 and not split.start
        batch.scored_row_count = batch.count_rows_through(scored_line, scored_record)
        batch.skipped_lines = {
            line: reason for line, reason in batch.skipped_lines.items() if line > scored_line
        }
        batch.add_constant_columns(parse_hive_partitions(split.files[0].name))
        yield batch


def _find_last_scored_row(stream: BinaryIO, split: Split) -> tuple[int, str]:
    """Return the line number and text of what was the file's last row when it was scored, or (0, "")."""
    last_row = (0, "")
    if scored_bytes := split.files[0].scored_bytes:
        prefix = io.BufferedReader(BorrowedStream(stream, scored_bytes))
        for batch in _parse_file(prefix, replace(split, start=0, end=None), ()):
            if batch.records:
                last_row = (int(batch.line_numbers[-1]), batch.records[-1:].to_list()[0])
        stream.seek(0)
    return last_row


def _parse_file(stream: BinaryIO, split: Split, projection: ColumnProjection) -> Iterator[RawBatch]:
    (file,) = split.files
    (options,) = split.read_options
    if not file.size:
        return iter(())
    layout = detect_file_layout(stream, file, options)
    if layout.format in BINARY_FORMATS:
        return INPUT_FORMATS[layout.format].read(stream, layout.format, split, projection)
    block_bytes = get_block_bytes(layout)
    if split.end is None:
        chunks = transcode_to_utf8(read_chunks(stream, options, block_bytes), options)
        return parse_line_blocks(align_to_lines(chunks), layout, projection)
    start = _find_record_boundary(stream, split.start, file.size, layout)
    end = _find_record_boundary(stream, split.end, file.size, layout)
    if start > end:
        raise UnreadableFileError(
            f"a quoted cell near byte {end:,} is megabytes long. Compress the file to read it."
        )
    chunks = read_chunks_between(stream, start, end, block_bytes)
    if start:
        layout = layout._replace(body_offset=0, header_line_count=0, skipped_lines=())
    else:
        chunks = transcode_to_utf8(chunks, ReadOptions())
    return parse_line_blocks(
        align_to_lines(chunks, has_cr_endings=False), layout, projection, ends_file=end == file.size
    )


def _find_record_boundary(stream: BinaryIO, offset: int, file_size: int, layout: FileLayout) -> int:
    """Return the start of a record at or after `offset`. The splits on both sides find the same one.

    If no quote is near enough to decide, it is the next line; the previous split fails if a quote is open.
    """
    if offset in (0, file_size):
        return offset
    stream.seek(max(offset, layout.body_offset + 3) - 1)  # past the header, with or without a BOM
    stream.readline(MAX_RECORD_BYTES + 1)
    line_start = min(stream.tell(), file_size)
    if layout.format != "csv":
        return line_start
    window = stream.read(2 * BLOCK_BYTES)
    return line_start + (find_record_start(window[: window.rfind(b"\n") + 1], layout.separator) or 0)
