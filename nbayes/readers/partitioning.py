"""Grouping input files into partitions, and dividing those into splits."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from nbayes.config.settings import Settings
from nbayes.errors import InputFileError
from nbayes.readers.file_access import open_input_file
from nbayes.readers.file_reader import detect_file_layout
from nbayes.readers.formats.csv_dialects import ESCAPED_BOUNDARY_PATTERN
from nbayes.readers.formats.layout import HEAD_BYTES
from nbayes.readers.formats.registry import BINARY_FORMATS, DOCUMENT_FORMATS
from nbayes.readers.formats.streams import detect_compression, detect_encoding, has_cr_line_endings
from nbayes.readers.probing import detect_read_options, hash_name
from nbayes.readers.splits import InputFile, Partition, ReadOptions, Split
from nbayes.schema.definition import Schema

SMALL_FILE_BYTES = 1 << 20
MAX_UNBUNDLED_FILES = 64  # Up to this many are counted singly, so that a run reads only those that changed.
MEAN_FILES_PER_BUNDLE = 1024
MAX_BUNDLE_BYTES = 32 << 20


def plan_partitions(
    files: Sequence[InputFile],
    settings: Settings,
    split_bytes: int,
    schema: Schema | None = None,
    *,
    is_inbox: bool = False,
) -> list[Partition]:
    """Implement `DataSource.plan_partitions` for files: split large ones, and bundle small ones.

    With `is_inbox`, subdirectories are not classes, so moving a file into one doesn't change how it is read.
    """
    is_bundling = schema is not None or len(files) > MAX_UNBUNDLED_FILES
    small_file_bytes = min(SMALL_FILE_BYTES, split_bytes) if is_bundling else 0
    partitions = []
    bundle: list[tuple[InputFile, ReadOptions]] = []
    bundle_bytes = 0

    def flush_bundle() -> None:
        nonlocal bundle_bytes
        if bundle:
            bundle_files, bundle_options = zip(*bundle, strict=True)
            partitions.append(Partition((Split(bundle_files, bundle_options, bundle_bytes),)))
        bundle.clear()
        bundle_bytes = 0

    for file, options in zip(files, detect_read_options(files, settings, schema, is_inbox), strict=True):
        if file.size >= small_file_bytes:
            flush_bundle()
            partitions.append(Partition(_split_file(file, options, split_bytes)))
            continue
        bundle.append((file, options))
        bundle_bytes += file.size
        # As in content-defined chunking, boundaries depend on names, so a new file changes only its bundle.
        if bundle_bytes >= MAX_BUNDLE_BYTES or hash_name(file.name) % MEAN_FILES_PER_BUNDLE == 0:
            flush_bundle()
    flush_bundle()
    return partitions


def _split_file(file: InputFile, options: ReadOptions, split_bytes: int) -> tuple[Split, ...]:
    split_count = round(file.size / split_bytes)
    unit_count = 1
    if split_count > 1 and not (options.format in DOCUMENT_FORMATS or file.scored_bytes or file.deleted_rows):
        with suppress(InputFileError):  # The reader reports it.
            unit_count = _count_split_units(file, options)
    split_count = min(split_count, unit_count)
    if split_count <= 1:
        return (Split((file,), (options,), file.size),)
    return tuple(
        Split(
            files=(file,),
            read_options=(options,),
            size=file.size * end // unit_count - file.size * start // unit_count,
            start=start,
            end=end,
        )
        for start, end in pairwise(unit_count * index // split_count for index in range(split_count + 1))
    )


def _count_split_units(file: InputFile, options: ReadOptions) -> int:
    """Return the number of bytes, row groups or stripes, or 1 if `file` isn't splittable."""
    with open_input_file(file) as stream:
        layout = detect_file_layout(stream, file, options)
        if layout.format in ("parquet", "orc"):
            from nbayes.readers.formats.columnar import count_row_groups

            return count_row_groups(stream, layout.format)
        head = stream.read(HEAD_BYTES)
    is_unsplittable = (
        layout.format in BINARY_FORMATS
        or layout.is_document
        or (layout.format == "csv" and ESCAPED_BOUNDARY_PATTERN.search(head))
        or detect_compression(head, options)
        or detect_encoding(head, options.encoding) != "utf-8"
        or has_cr_line_endings(head)
    )
    return 1 if is_unsplittable else file.size
