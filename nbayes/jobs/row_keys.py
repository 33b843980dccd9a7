"""The RowKeys job, which precedes counting when rows are selected by key or time."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from nbayes import storage
from nbayes.jobs.base import Job
from nbayes.readers.split_reader import read_split
from nbayes.readers.splits import Split
from nbayes.readers.timestamps import cast_to_timestamps
from nbayes.runtime.parallel import map_concurrently
from nbayes.schema.batch import Batch
from nbayes.schema.definition import ColumnRequest
from nbayes.schema.normalization import find_rounded_key, normalize_keys
from nbayes.storage.blocks import Block, downcast, write_blocks


class RowKeys(Job[ColumnRequest]):
    """Reads each row's key and time, which are the request's `optional` columns, and overrides' labels.

    map  indexed splits → a split's index, the path of a block file with one block for each batch
    """

    CONTEXT = ColumnRequest

    def mapper(self, _: None, task: Any) -> Iterator[tuple[int, str]]:
        indexed_splits = msgspec.convert(task, list[tuple[int, Split]])
        yield from map_concurrently(self._write_keys, indexed_splits, self.resources.thread_count)

    def _write_keys(self, indexed_split: tuple[int, Split]) -> tuple[int, str]:
        index, split = indexed_split
        path = storage.make_unique_path(self.resources.scratch_directory, ".keys")
        with write_blocks(path) as writer:
            for batch in read_split(split, self.context):
                writer.add(self._make_block(batch, split.is_label_overrides), len(batch.rows))
        return index, path

    def _make_block(self, batch: Batch, is_label_overrides: bool) -> Block:
        """In the block, "keys" has each key's hash, or zero for a row that can't be matched."""
        key_column, *time_columns = self.context.optional
        keys = normalize_keys(batch.kept_columns[key_column])
        is_usable = np.ones(len(batch.rows), bool)
        is_usable[list(batch.rejected)] = False
        block = {
            "files": downcast(batch.file_indices),
            "usable": is_usable,
            "keys": np.where(is_usable & (keys.lengths > 0), keys.compute_hashes(), np.uint64(0)),
        }
        if (row := find_rounded_key(keys)) is not None:  # an error only if keys are matched
            block |= keys[row : row + 1].to_block("rounded key")
            block["rounded key file"] = batch.file_indices[row : row + 1]
        if time_columns:
            block["times"] = cast_to_timestamps(batch.kept_columns[time_columns[0]])
        if is_label_overrides:
            block |= batch.rows.labels.to_block("labels")
            block["keys"][batch.rows.labels.lengths == 0] = 0
        return block
