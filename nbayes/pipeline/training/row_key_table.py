"""Deciding each row's status and label override from the keys and times that the RowKeys job read.

A row's index is its position among the rows of all splits.
"""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nbayes.config.settings import Settings
from nbayes.errors import DataError
from nbayes.messages import format_setting, get_logger
from nbayes.native.strings import StringArray, compute_offsets
from nbayes.readers.splits import Split
from nbayes.readers.timestamps import DAY_SECONDS, parse_path_dates
from nbayes.schema.batch import RowStatus
from nbayes.storage.blocks import Block, BlockFile

log = get_logger(__name__)

SORT_BYTES_PER_KEY = 72


class RowDecisions(NamedTuple):
    statuses: np.ndarray  # each row's `RowStatus`, of shape (n_rows,)
    relabelled_rows: np.ndarray  # the sorted indices of the rows whose labels are overridden
    override_rows: np.ndarray  # for each of those, the index of its label override


class RowKeyTable:
    """Every row's key hash and time. `key_files` has the output of RowKeys for each of `splits`."""

    def __init__(self, splits: list[Split], key_files: list[BlockFile], settings: Settings) -> None:
        self._splits = splits
        self._key_files = key_files
        self._settings = settings
        self._split_offsets = compute_offsets(
            np.array([sum(info.tag for info in file.blocks) for file in key_files], np.int64)
        )
        self.files = [file for split in splits if not split.start for file in split.files]
        self.modification_times = {file.path: file.modified for file in self.files}
        self._path_dates = parse_path_dates(self.files)
        for split in splits:
            if split.is_label_overrides and split.files[0].path in self._path_dates:
                self._path_dates[split.files[0].path] += DAY_SECONDS - 1  # They follow that day's rows.

    def validate_keys(self, column: str) -> None:
        """Raise DataError if a key has been rounded, or if there are label overrides but no row has a key."""
        has_keys = False
        for split, block, _ in self._iter_blocks():
            has_keys |= not split.is_label_overrides and bool(block["keys"].any())
            if "rounded key" in block:
                file = split.files[block["rounded key file"][0]]
                (key,) = StringArray.from_block(block, "rounded key").to_list()
                raise DataError(
                    f"{file.name}: the key {key!r} in column {column!r} is in scientific notation. "
                    "A spreadsheet has rounded it, so distinct keys may now be equal. "
                    "Export the file again, with that column formatted as text."
                )
        override_names = [split.files[0].name for split in self._splits if split.is_label_overrides]
        if override_names and not has_keys:
            raise DataError(
                f"{override_names[0]}: its corrections match nothing, as no row has a key in column "
                f"{column!r}. Name the key column with {format_setting('id')}, or remove this file and "
                "change the labels in the data."
            )

    def decide_rows(self, modification_times: dict[str, float]) -> RowDecisions:
        """Return the decisions that follow from these `modification_times` of the files, by path.

        A key's rows are ordered by time, then by file date, modification time and path, then by index.
        The keys are hash-partitioned into as many passes as the memory budget requires.
        """
        file_times = modification_times | self._path_dates
        paths = sorted(file_times, key=lambda path: (file_times[path], modification_times[path], path))
        file_ranks = {path: rank for rank, path in enumerate(paths)}
        statuses = self._compute_time_statuses(file_times)
        pass_count = len(statuses) * SORT_BYTES_PER_KEY // self._settings.memory_bytes + 1
        matches = []
        for pass_index in range(pass_count):
            columns = [(np.empty(0, np.uint64), np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))]
            for split, block, offset in self._iter_blocks():
                keys = block["keys"]
                times = _get_row_times(split, block, file_times)
                is_in_pass = keys % np.uint64(pass_count) == pass_index
                rows = np.flatnonzero(is_in_pass & (keys != 0) & np.isfinite(times))
                ranks = np.array([file_ranks[file.path] for file in split.files])[block["files"][rows]]
                columns.append((keys[rows], times[rows], ranks, offset + rows))
            keys, times, ranks, indices = map(np.concatenate, zip(*columns, strict=True))
            order = np.lexsort((ranks, times, keys))  # stable, so the rows of a file stay in order
            matches.append(self._match_keys(keys[order], indices[order], statuses))
        relabelled_rows, override_rows = np.concatenate(matches, axis=1)
        order = np.argsort(relabelled_rows)
        return RowDecisions(statuses, relabelled_rows[order], override_rows[order])

    def _compute_time_statuses(self, file_times: dict[str, float]) -> np.ndarray:
        """Return each row's status before keys are matched. A row that is already rejected gets none."""
        window_start = -np.inf
        if self._settings.window_days and self._settings.time:
            window_start = (time.time() // DAY_SECONDS + 1 - self._settings.window_days) * DAY_SECONDS
        statuses = np.zeros(self._split_offsets[-1], np.uint8)
        for split, block, offset in self._iter_blocks():
            times = _get_row_times(split, block, file_times)
            statuses[offset : offset + len(times)] = np.select(
                [~block["usable"], np.isinf(times), split.is_label_overrides, times < window_start],
                [RowStatus.USED, RowStatus.BAD_TIME, RowStatus.CORRECTION, RowStatus.TOO_OLD],
                RowStatus.USED,
            )
        return statuses

    def _match_keys(self, keys: np.ndarray, indices: np.ndarray, statuses: np.ndarray) -> np.ndarray:
        """Mark superseded rows in `statuses`. `keys` and `indices` are sorted by key, oldest first.

        Returns the indices of relabelled rows and of their overrides, of shape (2, n_relabelled).
        """
        is_override = statuses[indices] == RowStatus.CORRECTION
        rows = np.flatnonzero(~is_override)
        overrides = np.flatnonzero(is_override)
        if self._settings.latest_by:
            has_newer_row = keys[rows[:-1]] == keys[rows[1:]]
            statuses[indices[rows[:-1][has_newer_row]]] = RowStatus.SUPERSEDED
        if not len(overrides):
            return np.empty((2, 0), np.int64)
        newest_overrides = overrides[np.searchsorted(keys[overrides], keys[rows], "right") - 1]
        is_relabelled = (keys[newest_overrides] == keys[rows]) & (statuses[indices[rows]] == RowStatus.USED)
        if self._settings.latest_by:  # A row that is newer than the override keeps its label.
            is_relabelled &= newest_overrides > rows
        return indices[np.stack([rows[is_relabelled], newest_overrides[is_relabelled]])]

    def log_label_overrides(self, decisions: RowDecisions) -> None:
        """Log how many rows are relabelled, and warn of each file with overrides that apply to no row."""
        is_unused = decisions.statuses == RowStatus.CORRECTION
        if override_count := int(is_unused.sum()):
            log.info(f"{override_count:,} corrections relabel {len(decisions.relabelled_rows):,} rows.")
        is_unused[decisions.override_rows] = False
        for split, (start, end) in zip(self._splits, pairwise(self._split_offsets), strict=True):
            if count := int(is_unused[start:end].sum()):
                log.warning(
                    f"{split.files[0].name} has only keys and labels, and {count:,} of them correct nothing: "
                    "no row in use has that key, or something newer does."
                )

    def count_unsuperseded_rows(
        self, decisions: RowDecisions, previous: RowDecisions, previous_key_files: list[BlockFile]
    ) -> Counter[str]:
        """Return, by file name, the number of used rows that only `previous` supersedes or relabels.

        Only rows whose keys are in `previous_key_files` are counted.
        """
        is_unsuperseded = previous.statuses == RowStatus.SUPERSEDED
        is_unsuperseded[np.setdiff1d(previous.relabelled_rows, decisions.relabelled_rows)] = True
        is_unsuperseded &= decisions.statuses == RowStatus.USED
        key_arrays = [block["keys"] for file in previous_key_files for block in file]
        previous_keys = np.unique(np.concatenate([np.empty(0, np.uint64), *key_arrays]))
        row_counts = Counter[str]()
        for split, block, offset in self._iter_blocks():
            if len(rows := np.flatnonzero(is_unsuperseded[offset : offset + len(block["keys"])])):
                rows = rows[np.isin(block["keys"][rows], previous_keys)]
                row_counts.update(split.files[index].name for index in block["files"][rows])
        return row_counts

    def iter_selections(self, decisions: RowDecisions) -> Iterator[Block]:
        """Yield each split's selection, in the form that `read_split` applies."""
        label_arrays = [StringArray.empty(0)]
        label_rows = [np.empty(0, np.int64)]
        for _, block, offset in self._iter_blocks():
            if "labels" in block:
                label_arrays.append(StringArray.from_block(block, "labels"))
                label_rows.append(offset + np.arange(len(block["keys"])))
        label_indices = np.searchsorted(np.concatenate(label_rows), decisions.override_rows)
        labels = StringArray.concatenate(label_arrays)[label_indices]
        for start, end in pairwise(self._split_offsets):
            in_split = slice(*np.searchsorted(decisions.relabelled_rows, [start, end]))
            yield {
                "fates": decisions.statuses[start:end],
                "corrected": decisions.relabelled_rows[in_split] - start,
                **labels[in_split].to_block("labels"),
            }

    def _iter_blocks(self) -> Iterator[tuple[Split, Block, int]]:
        """Yield each block with its split and the index of its first row."""
        for split, file, offset in zip(
            self._splits, self._key_files, self._split_offsets.tolist(), strict=False
        ):
            for block in file:
                yield split, block, offset
                offset += len(block["keys"])


def _get_row_times(split: Split, block: Block, file_times: dict[str, float]) -> np.ndarray:
    """Return each row's time, which defaults to its file's."""
    times = np.array([file_times[file.path] for file in split.files])[block["files"]]
    return np.where(np.isnan(block["times"]), times, block["times"]) if "times" in block else times
