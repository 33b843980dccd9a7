"""Matching a Delta table's changed files to stale entries by row, since a rewrite regroups rows.

Each file's entry names the stored hashes of its scored rows, which remain after VACUUM has deleted the file.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from nbayes import storage
from nbayes.jobs.row_hashes import RowHashes
from nbayes.pipeline.inbox.changes import ChangedInput, StaleEntry, run_file_job
from nbayes.pipeline.inbox.commit_log import RowHashStore, ScoredFile
from nbayes.readers.sources.delta import DeltaSource
from nbayes.readers.splits import InputFile, TableReference
from nbayes.runners.base import Runner
from nbayes.storage.blocks import BlockFile


class RowMultiset:
    """Row hashes, each of which can be consumed as many times as it occurs."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        hashes = np.concatenate([np.empty(0, np.uint64), *arrays])
        self._hashes, self._counts = np.unique(hashes, return_counts=True)

    def consume_rows(self, hashes: np.ndarray) -> np.ndarray:
        """Remove one occurrence for each of `hashes`, earliest first. Returns the mask of those removed."""
        is_matched = np.zeros(len(hashes), bool)
        if len(self._hashes):
            order = np.argsort(hashes, kind="stable")
            sorted_hashes = hashes[order]
            occurrence = np.arange(len(hashes)) - np.searchsorted(sorted_hashes, sorted_hashes)
            index = np.searchsorted(self._hashes, sorted_hashes).clip(max=len(self._hashes) - 1)
            is_available = (self._hashes[index] == sorted_hashes) & (occurrence < self._counts[index])
            np.subtract.at(self._counts, index[is_available], 1)
            is_matched[order] = is_available
        return is_matched

    def get_remaining_rows(self) -> np.ndarray:
        return np.repeat(self._hashes, self._counts)


def match_rows(
    source: DeltaSource,
    changes: Sequence[ChangedInput],
    late_files: Sequence[InputFile],
    stale_entries: Sequence[StaleEntry],
    store: RowHashStore,
    runner: Runner,
    file_errors: dict[str, str],
) -> None:
    """Match the rows of one table's changed files to its stale entries, after `match_files` has run.

    `late_files` are the table's files that were committed after the inbox was listed.
    """
    stale_entries = [
        stale for stale in stale_entries if not stale.is_matched and _is_in_table(stale.entry, source.table)
    ]
    hash_paths = _hash_rows([change.file for change in changes if change.entry], source, runner, file_errors)
    paths = {file.path for file in (*late_files, *(change.file for change in changes))}
    # An append delivers its rows anew, even if equal rows were deleted in the same interval.
    appended_paths = source.find_appended_files(paths) if stale_entries else paths
    unread_paths = paths - {change.file.path for change in changes if change.file.name in hash_paths}
    is_deferred = bool(unread_paths - appended_paths)  # An unread file may hold any of the stale rows.
    for change in changes:
        is_new_append = change.file.path in appended_paths and not change.path_entries
        if change.file.name not in hash_paths or (is_deferred and not is_new_append):
            change.entry = None
    for stale in stale_entries:
        stale.is_retained = is_deferred or stale.entry.path in unread_paths
    stale_rows = _load_stale_rows(
        source, [stale for stale in stale_entries if not stale.is_retained], store, runner
    )
    _match_hashes(changes, hash_paths, stale_rows, appended_paths, store)


def _match_hashes(
    changes: Sequence[ChangedInput],
    hash_paths: dict[str, str],
    stale_rows: dict[StaleEntry, np.ndarray],
    appended_paths: set[str],
    store: RowHashStore,
) -> None:
    """Match the rows of `changes` to `stale_rows`, loading the hashes of one file at a time."""
    # A file first matches its own earlier rows. Those now in its deletion vector can still match elsewhere.
    unscored_masks = {}
    for change in changes:
        if change.entry:
            hashes = _read_hashes(hash_paths[change.file.name])
            is_unscored = _get_live_mask(change.file, len(hashes)) & (not change.is_scored)
            for stale in filter(stale_rows.__contains__, change.path_entries):
                previous_rows = RowMultiset([stale_rows[stale]])
                is_unscored[is_unscored.copy()] = ~previous_rows.consume_rows(hashes[is_unscored])
                stale_rows[stale] = previous_rows.get_remaining_rows()
            unscored_masks[change] = is_unscored
    moved_rows = RowMultiset(list(stale_rows.values()))
    for change, is_unscored in unscored_masks.items():
        hashes = _read_hashes(hash_paths[change.file.name])
        if change.file.path not in appended_paths:
            is_unscored[is_unscored.copy()] = ~moved_rows.consume_rows(hashes[is_unscored])
        _record_rows(change, hashes, is_unscored, store)
    for stale in stale_rows:
        stale.is_matched = True


def _hash_rows(
    files: Iterable[InputFile], source: DeltaSource, runner: Runner, file_errors: dict[str, str]
) -> dict[str, str]:
    """Return the path of each readable file's row hashes, by file name."""
    tasks = [(file, source.get_partition_values(file)) for file in files]
    return {name: path for name, (path,) in run_file_job(RowHashes, tasks, runner, file_errors).items()}


def _read_hashes(path: str) -> np.ndarray:
    return BlockFile(path)[0]["hashes"]


def _is_in_table(entry: ScoredFile, table: TableReference) -> bool:
    return entry.table_id == table.id if entry.table_id else entry.path.startswith(f"{table.path}/")


def _get_live_mask(file: InputFile, row_count: int) -> np.ndarray:
    is_live = np.ones(row_count, bool)
    is_live[np.array(file.deleted_rows, np.int64)] = False
    return is_live


def _load_stale_rows(
    source: DeltaSource, stale_entries: Sequence[StaleEntry], store: RowHashStore, runner: Runner
) -> dict[StaleEntry, np.ndarray]:
    """Return each entry's row hashes. If none are stored, as by 0.3.0, hash its file if that remains."""
    stale_rows = {}
    original_files = {}
    for stale in stale_entries:
        entry = stale.entry
        if (hashes := store.read_hashes(entry)) is not None:
            stale_rows[stale] = hashes
        elif entry.path.startswith(f"{source.table.path}/") and (info := storage.stat(entry.path)):
            file = InputFile(
                path=info.path,
                name=info.path,
                relative_path="",
                size=info.size,
                modified=info.modified,
                change_token=info.change_token,
                table=source.table,
            )
            if file.size == entry.size:
                original_files[stale] = file
    hash_paths = _hash_rows(original_files.values(), source, runner, file_errors={})
    for stale, file in original_files.items():
        if file.name in hash_paths:
            stale_rows[stale] = _read_hashes(hash_paths[file.name])
    return stale_rows


def _record_rows(
    change: ChangedInput, hashes: np.ndarray, is_unscored: np.ndarray, store: RowHashStore
) -> None:
    """Store the file's row hashes for its entries, and mark the rows that the reader is to skip."""
    assert change.entry
    is_live = _get_live_mask(change.file, len(hashes))
    is_matched_row = is_live & ~is_unscored
    change.entry = replace(change.entry, row_hashes=store.write_hashes(change.file, hashes[is_live]))
    change.is_scored = not is_unscored.any()
    if is_matched_row.any() and not change.is_scored:
        matched_hashes_name = store.write_hashes(change.file, hashes[is_matched_row])
        change.partial_entry = replace(change.entry, change_token=None, row_hashes=matched_hashes_name)
        boundaries = np.flatnonzero(np.diff(is_matched_row, prepend=False, append=False))
        change.file = replace(change.file, scored_ranges=tuple(boundaries.tolist()))
