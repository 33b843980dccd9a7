"""The Checksums job, by which an inbox recognizes content that it has scored, at any path."""

from collections.abc import Iterator
from typing import Any

import msgspec

from nbayes.errors import collect_file_errors
from nbayes.jobs.base import Job
from nbayes.readers.sources.factory import get_file_source
from nbayes.readers.splits import InputFile


class ChecksumTask(msgspec.Struct, array_like=True):
    """The arguments of `DataSource.compute_checksums`."""

    file: InputFile
    sizes: list[int]
    decompress: bool = False


class Checksums(Job[None]):
    """Computes the checksums of files' prefixes.

    map  `ChecksumTask`s → a file's name, its checksums or an error message
    """

    CONTEXT = None

    def mapper(self, _: None, tasks: Any) -> Iterator[tuple[str, list[str] | str]]:
        for task in msgspec.convert(tasks, list[ChecksumTask]):
            file_errors: dict[str, str] = {}
            checksums = []
            with collect_file_errors(file_errors):
                source = get_file_source(task.file)
                checksums = source.compute_checksums(task.file, task.sizes, task.decompress)
            yield task.file.name, next(iter(file_errors.values()), checksums)
