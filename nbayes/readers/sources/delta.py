"""The data source for one Delta Lake table, whose content is identified by row as well as by file."""

from collections.abc import Collection
from typing import Any

import numpy as np
import xxhash

from nbayes.native.strings import StringArray
from nbayes.readers.delta_log import iter_commits
from nbayes.readers.file_access import open_input_file
from nbayes.readers.paths import parse_hive_partitions
from nbayes.readers.sources.files import FileSource
from nbayes.readers.splits import InputFile, TableReference
from nbayes.runtime import progress
from nbayes.schema.values import cast_to_text

# Delta's row tracking adds these columns when it rewrites a file. They aren't part of the table's schema.
ROW_TRACKING_PREFIXES = ("_row-id-col-", "_row-commit-version-col-")


class DeltaSource(FileSource):
    """A table's current files. Compaction and updates regroup rows, so file checksums don't suffice.

    A table can be anywhere below a pattern, so this source is obtained from a listed file's `table`.
    """

    def __init__(self, table: TableReference) -> None:
        super().__init__([table.path])
        self.table = table

    def find_appended_files(self, paths: Collection[str]) -> set[str]:
        """Return the `paths` last added by a commit that removed no file, so that no row moved to them.

        A file whose commit is no longer in the log isn't included.
        """
        remaining_paths = set(paths)
        appended_paths = set()
        commits = iter_commits(self.table.path)
        while remaining_paths and (commit := next(commits, None)):
            if not commit.removes_files:
                appended_paths |= commit.added_paths & remaining_paths
            remaining_paths -= commit.added_paths
        return appended_paths

    def get_partition_values(self, file: InputFile) -> dict[str, str]:
        return parse_hive_partitions(file.path.removeprefix(self.table.path))

    @staticmethod
    def compute_row_hashes(file: InputFile, partition_values: dict[str, str]) -> np.ndarray:
        """Return a uint64 hash of each row and `partition_values`, of shape (n_rows,), deleted rows included.

        It is a sum over the non-empty cells, so reordering columns or adding a null column doesn't change it.
        """
        from nbayes.readers.formats.columnar import read_parquet_batches

        batch_hashes = [np.empty(0, np.uint64)]
        with open_input_file(file) as stream:
            for batch in read_parquet_batches(stream):
                hashes = np.zeros(len(batch), np.uint64)
                for name, value in partition_values.items():
                    hashes += _hash_cells(name, StringArray.from_list([value]))
                for name, column in zip(batch.schema.names, batch.columns, strict=True):
                    if name not in partition_values and not name.startswith(ROW_TRACKING_PREFIXES):
                        hashes += _hash_column(name, column)
                batch_hashes.append(hashes)
        progress.advance(file.size)
        return np.concatenate(batch_hashes)


def _hash_column(name: str, column: Any) -> np.ndarray:
    import pyarrow as pa

    if pa.types.is_struct(column.type):
        hashes = np.zeros(len(column), np.uint64)
        for field, values in zip(column.type, column.flatten(), strict=True):
            hashes += _hash_column(f"{name}.{field.name}", values)
        return hashes
    if pa.types.is_timestamp(column.type):  # Writers differ in the unit and time zone that they store.
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64())
    return _hash_cells(name, cast_to_text(column))


def _hash_cells(name: str, cells: StringArray) -> np.ndarray:
    seeds = np.full(len(cells), xxhash.xxh3_64_intdigest(name.encode()), np.uint64)
    return np.where(cells.lengths > 0, cells.compute_hashes(seeds), np.uint64(0))
