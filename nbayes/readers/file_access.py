"""Opening an input file, and validating that it hasn't changed since it was listed."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from nbayes import storage
from nbayes.errors import DataError, FileChangedError, attach_file_name
from nbayes.readers.formats.streams import read_chunks
from nbayes.readers.splits import InputFile, ReadOptions

FILE_CHANGED_MESSAGE = "it changed while it was being read. Run again once it is complete."


@contextmanager
def open_input_file(file: InputFile) -> Iterator[BinaryIO]:
    """Yield a seekable stream, then validate `file`: also after an error, which a change would explain."""
    try:
        with attach_file_name(file.name), storage.open(file.path) as stream:
            if file.is_prefix_decompressed:
                with tempfile.TemporaryFile(prefix="nbayes-") as decompressed_stream:
                    decompressed_stream.writelines(read_chunks(stream, ReadOptions()))
                    decompressed_stream.seek(0)
                    yield decompressed_stream
            else:
                yield stream
    except (DataError, FileNotFoundError):
        validate_unchanged(file)
        raise
    validate_unchanged(file)


def read_input_file(file: InputFile) -> bytes:
    """Return a small file's content. Unlike `open_input_file`, this needs no stream and no `stat`."""
    try:
        content, change_token = storage.fetch(file.path, file.size)
    except FileNotFoundError:
        validate_unchanged(file)
        raise
    if file.change_token not in (None, change_token):
        raise FileChangedError(file.name, FILE_CHANGED_MESSAGE)
    return content


def validate_unchanged(file: InputFile) -> None:
    """Raise `FileChangedError` if `file` has been changed or deleted since it was listed."""
    if file.change_token:
        info = storage.stat(file.path)
        if info is None or info.change_token != file.change_token:
            raise FileChangedError(file.name, FILE_CHANGED_MESSAGE)
