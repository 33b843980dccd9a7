"""Reading a split through its data source, as batches of rows to count or score."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from nbayes.errors import FileErrors, attach_file_name, collect_file_errors
from nbayes.native.strings import StringArray
from nbayes.readers.conversion import convert_batch, get_projection
from nbayes.readers.data_source import RawBatches
from nbayes.readers.raw_batch import ColumnProjection
from nbayes.readers.sources.factory import get_file_source
from nbayes.readers.splits import Split
from nbayes.readers.timestamps import INVALID_TIME_REASON
from nbayes.runtime import progress
from nbayes.runtime.parallel import raise_if_cancelled
from nbayes.schema.batch import Batch, RowStatus
from nbayes.schema.definition import ColumnRequest
from nbayes.schema.values import clear_cells, replace_cells
from nbayes.storage.blocks import Block, BlockFile

BATCH_CELLS = 1 << 18


def read_split(split: Split, request: ColumnRequest, file_errors: FileErrors = None) -> Iterator[Batch]:
    """Yield the batches of `split`. The caller must drop the rows of any file added to `file_errors`."""
    max_rows = max(1, BATCH_CELLS // max(1, len(request.schema.features)))
    if split.is_label_overrides:
        unweighted_schema = msgspec.structs.replace(request.schema, weight=None)
        request = msgspec.structs.replace(request, schema=unweighted_schema, ignore=request.schema.features)
    selection = BlockFile(split.selection)[0] if split.selection else None
    row_offset = 0
    reported_bytes = 0
    for raw_batch, file, bytes_read in read_raw_batches(split, get_projection(request), file_errors):
        raise_if_cancelled()
        with collect_file_errors(file_errors), attach_file_name(file.name):
            for batch in convert_batch(raw_batch, request).iter_slices(max_rows, raw_batch.scored_row_count):
                yield _apply_selection(batch, selection, row_offset) if selection else batch
                row_offset += len(batch.rows)
        bytes_read = min(max(bytes_read, reported_bytes), split.size)
        progress.advance(bytes_read - reported_bytes)
        reported_bytes = bytes_read
    progress.advance(split.size - reported_bytes)


def read_raw_batches(
    split: Split, projection: ColumnProjection, file_errors: FileErrors = None
) -> RawBatches:
    """Yield the unconverted batches of `split`, from the source that its files belong to."""
    if split.files:
        yield from get_file_source(split.files[0]).read_batches(split, projection, file_errors)


def _apply_selection(batch: Batch, selection: Block, row_offset: int) -> Batch:
    """Apply label overrides, and clear the labels of excluded rows. `batch` starts at `row_offset`."""
    row_end = row_offset + len(batch.rows)
    statuses = selection["fates"][row_offset:row_end]
    if batch.summary_rows:  # They need no time, and are counted only as skipped.
        statuses = statuses.copy()
        statuses[list(batch.summary_rows)] = RowStatus.USED
    labels = batch.rows.labels
    overrides = slice(*np.searchsorted(selection["corrected"], [row_offset, row_end]))
    if len(rows := selection["corrected"][overrides] - row_offset):
        labels = replace_cells(labels, rows, StringArray.from_block(selection, "labels")[overrides])
    invalid_time_rows = np.flatnonzero(statuses == RowStatus.BAD_TIME).tolist()
    return replace(
        batch,
        rows=replace(batch.rows, labels=clear_cells(labels, statuses != RowStatus.USED)),
        rejected=dict.fromkeys(invalid_time_rows, INVALID_TIME_REASON) | batch.rejected,
        statuses=statuses,
    )
