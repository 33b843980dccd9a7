"""The RowHashes job, by which an inbox recognizes the scored rows in a Delta table's rewritten files."""

from collections.abc import Iterator
from typing import Any

import msgspec

from nbayes import storage
from nbayes.errors import collect_file_errors
from nbayes.jobs.base import Job
from nbayes.readers.sources.delta import DeltaSource
from nbayes.readers.splits import InputFile
from nbayes.storage.blocks import write_block


class RowHashes(Job[None]):
    """Hashes every row of Parquet files.

    map  files with their partition values → a file's name, [the path of its hashes] or an error message
    """

    CONTEXT = None

    def mapper(self, _: None, tasks: Any) -> Iterator[tuple[str, list[str] | str]]:
        for file, partition_values in msgspec.convert(tasks, list[tuple[InputFile, dict[str, str]]]):
            file_errors: dict[str, str] = {}
            path = storage.make_unique_path(self.resources.scratch_directory, ".hashes")
            with collect_file_errors(file_errors):
                write_block(path, {"hashes": DeltaSource.compute_row_hashes(file, partition_values)})
            yield file.name, next(iter(file_errors.values()), [path])
