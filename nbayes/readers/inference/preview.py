"""Previews: the first rows of a few input files."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice

from nbayes.config.settings import Settings
from nbayes.errors import FileErrors
from nbayes.messages import format_name_list, get_logger
from nbayes.readers.formats.registry import DOCUMENT_FORMATS, INPUT_FORMATS, PLAIN_FORMATS
from nbayes.readers.probing import sample_files
from nbayes.readers.raw_batch import ColumnProjection, RawBatch
from nbayes.readers.split_reader import read_raw_batches, read_split
from nbayes.readers.splits import InputFile, Partition, ReadOptions, Split
from nbayes.schema.batch import Rows
from nbayes.schema.column_names import make_column_resolver
from nbayes.schema.definition import ColumnRequest, Schema

log = get_logger(__name__)

PREVIEW_FILE_COUNT = 8
PREVIEW_BYTES = 4 << 20

Previews = list[tuple[InputFile, RawBatch]]


def read_previews(
    partitions: Sequence[Partition],
    projection: ColumnProjection,
    file_errors: FileErrors = None,
    max_files: int = PREVIEW_FILE_COUNT,
) -> Previews:
    """Return a sample of the files in order of name, each with its first nonempty batch."""
    read_options = _get_read_options_by_file(partitions)
    previews: Previews = []
    for file in sorted(sample_files(read_options, max_files), key=lambda file: file.name):
        split = Split((file,), (read_options[file],), file.size)
        with closing(read_raw_batches(split, projection, file_errors)) as raw_batches:
            previews += islice(((file, raw_batch) for raw_batch, _, _ in raw_batches if len(raw_batch)), 1)
    return previews


def read_preview_rows(partitions: Sequence[Partition], schema: Schema) -> Iterator[Rows]:
    """Yield about `PREVIEW_BYTES` of labelled rows, which don't depend on how the input is split."""
    read_options = _get_read_options_by_file(partitions)
    files = sample_files(read_options, 1000 if schema.format in DOCUMENT_FORMATS else 64)
    split = Split(tuple(files), tuple(read_options[file] for file in files), 0)
    byte_count = 0
    for batch in read_split(split, ColumnRequest(schema, labelled=True)):
        yield batch.rows[batch.rows.labels.lengths > 0]
        if (byte_count := byte_count + int(batch.rows.sizes.sum())) > PREVIEW_BYTES:
            return


def _get_read_options_by_file(partitions: Sequence[Partition]) -> dict[InputFile, ReadOptions]:
    return {
        file: options
        for split in (partition.splits[0] for partition in partitions)
        for file, options in zip(split.files, split.read_options, strict=True)
    }


def find_absent_features(previews: Previews, schema: Schema) -> list[str]:
    """Return the features of `schema` that any table in `previews` lacks."""
    resolvers = [
        make_column_resolver(raw_batch.names)
        for _, raw_batch in previews
        if raw_batch.format not in PLAIN_FORMATS
    ]
    return [name for name in schema.features if not all(resolve(name) for resolve in resolvers)]


def format_absent_features(names: Sequence[str]) -> str:
    return f"Columns that some files lack, and that have missing values there: {format_name_list(names)}."


def log_input_formats(partitions: Sequence[Partition], previews: Previews, settings: Settings) -> None:
    """Log the detected formats, and each reader's note once."""
    if not previews:
        return
    file_count = sum(len(partition.files) for partition in partitions)
    subject = previews[0][0].name if file_count == 1 else f"{file_count:,} files"
    titles = sorted({INPUT_FORMATS[raw_batch.format].title for _, raw_batch in previews})
    encoding_suffix = f", in {settings.encoding}" if settings.encoding else ""
    log.info(f"Reading {subject} as {' and '.join(titles)}{encoding_suffix}.")
    file_name_by_note = {note: file.name for file, raw_batch in previews for note in raw_batch.notes}
    for note, file_name in file_name_by_note.items():
        log.warning(f"{file_name}: {note}.")
