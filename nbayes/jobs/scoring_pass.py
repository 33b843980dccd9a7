"""What the jobs that score rows share: a pass over the input for each shard, and reading its results.

A pass writes a block file for each split. Block N has the same rows in every pass, so a reducer combines the
shards one block at a time.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from nbayes import storage
from nbayes.jobs.base import Job
from nbayes.model.dictionary.files import DictionaryFiles
from nbayes.output.formatter import OutputColumns
from nbayes.readers.rejections import RejectionFile, RejectionLog
from nbayes.readers.split_reader import read_split
from nbayes.readers.splits import Split
from nbayes.runtime.parallel import map_with_thread_budget
from nbayes.schema.batch import Batch, RowStatus
from nbayes.schema.definition import ColumnRequest
from nbayes.scoring.dictionary import Dictionary
from nbayes.storage.blocks import BlockFile

ROW_OVERHEAD_BYTES = 32  # bounds the number of rows in a block if they are short


class ScoringContext(msgspec.Struct):
    """The context of one scoring pass."""

    files: DictionaryFiles  # with only this pass's shards
    pass_index: int  # Pass 0 also stores the input columns that the output repeats.
    pass_count: int
    request: ColumnRequest
    columns: OutputColumns
    block_bytes: int  # the minimum input size of a block; equal in all passes, so that their blocks align
    collect_file_errors: bool  # whether to record an unreadable file and continue
    # Bytes of encoded rows to cache per byte of input. Later passes then read neither input nor vocabulary.
    encoded_cache_ratio: float
    encoded_paths: list[str]  # by split: the encoded rows that pass 0 cached
    sample_index_path: (
        str | None
    )  # in pass 0 of an evaluation, the `SampleIndex` that identifies training rows
    training_files: list[str]  # in an evaluation, the input files that the model was trained on


class SplitScores(msgspec.Struct):
    """The path of a split's scores in one pass, and statistics of its rows."""

    path: str
    encoded_path: str | None = None  # the cached encoded rows, if all of them fit the limit
    row_counts: list[int] = []  # by file; empty if the pass read encoded rows
    rejected_counts: list[int] = []  # by file
    file_errors: dict[str, str] = {}
    term_counts: list[list[int]] = []  # by feature group, all terms and unknown terms in a sample of the rows
    lines_read: int = 0
    nonempty_columns: list[bool] = []  # by feature column: whether any row has a value
    rejections: list[RejectionFile] = []
    too_old: int = 0  # Row selection excludes these and the superseded rows.
    superseded: int = 0


class ShardResult(msgspec.Struct):
    """The path of one pass's scores for a split, as a reducer receives it."""

    pass_index: int
    path: str
    # Only the first pass's result has the fields below.
    file_names: list[str] = []
    line_offset: int = 0
    excluded_file_indices: list[int] = []  # indices of the files with errors, whose rows get no output


class ScoringPass(Job[ScoringContext]):
    """A map-only job that loads one shard, or several that fit in memory, and scores its task's splits."""

    CONTEXT = ScoringContext

    def mapper(self, _: None, task: Any) -> Iterator[tuple[int, SplitScores]]:
        dictionary = Dictionary(self.context.files, self.resources.memory_bytes, self.resources.thread_count)
        dictionary.load(vocabulary=not self.context.encoded_paths)

        def score_item(item: tuple[int, Split], thread_count: int) -> tuple[int, SplitScores]:
            split_index, split = item
            return split_index, self.score_split(split_index, split, dictionary, thread_count)

        splits = msgspec.convert(task, list[tuple[int, Split]])
        yield from map_with_thread_budget(score_item, splits, self.resources.thread_count)

    def score_split(
        self, split_index: int, split: Split, dictionary: Dictionary, thread_count: int
    ) -> SplitScores:
        """Write the split's scores to a block file, and return its path with the split's statistics."""
        raise NotImplementedError


def read_batches(
    split: Split, context: ScoringContext, directory: str, result: SplitScores
) -> Generator[Batch, None, None]:
    """Yield the split's rows, a batch for each block, and record their statistics in `result`.

    The first pass also logs the rejected rows to a file in `directory`.
    """
    row_counts, rejected_counts = np.zeros((2, len(split.files)), np.int64)
    is_filled = np.zeros(len(context.request.schema.features), bool)

    def record_batch(batch: Batch) -> Batch:
        if context.pass_index == 0:
            rejection_log.add(batch)
            is_filled[batch.rows.nonempty_columns] = True
        row_counts[:] += np.bincount(batch.file_indices, minlength=len(split.files))
        np.subtract.at(row_counts, batch.file_indices[list(batch.summary_rows)], 1)
        np.add.at(rejected_counts, batch.file_indices[list(batch.rejected)], 1)
        if batch.statuses is not None:
            result.too_old += int((batch.statuses == RowStatus.TOO_OLD).sum())
            result.superseded += int((batch.statuses == RowStatus.SUPERSEDED).sum())
        result.lines_read = batch.lines_read
        return batch

    with RejectionLog(directory, split.files) as rejection_log:
        batches = read_split(
            split, context.request, result.file_errors if context.collect_file_errors else None
        )
        yield from _coalesce_batches(map(record_batch, batches), context.block_bytes)
    result.row_counts = row_counts.tolist()
    result.rejected_counts = rejected_counts.tolist()
    result.nonempty_columns = is_filled.tolist()
    result.rejections = rejection_log.written_files


def sort_shard_results(values: Iterable[Any]) -> list[ShardResult]:
    """Return a reducer's `values` as `ShardResult`s in pass order."""
    return sorted(msgspec.convert(list(values), list[ShardResult]), key=lambda result: result.pass_index)


def open_score_files(results: Sequence[ShardResult]) -> list[BlockFile]:
    """Return the results' block files, fetching remote ones concurrently."""
    return storage.map_files(lambda path: BlockFile(path).ensure_local(), [result.path for result in results])


def _coalesce_batches(batches: Iterable[Batch], min_bytes: int) -> Iterator[Batch]:
    pending = []
    pending_bytes = 0
    for batch in batches:
        pending.append(batch)
        pending_bytes += int(batch.rows.sizes.sum()) + ROW_OVERHEAD_BYTES * len(batch.rows)
        if pending_bytes >= min_bytes:
            yield Batch.concatenate(pending)
            pending = []
            pending_bytes = 0
    if pending:
        yield Batch.concatenate(pending)
