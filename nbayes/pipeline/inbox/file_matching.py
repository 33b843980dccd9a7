"""Matching changed files to stale entries by checksum: files that were touched, extended, moved or rotated.

Equal bytes alone don't make a move, since they may have been delivered again. A match also needs evidence
that the file is the same one: its file ID, its path, its modification time, or the name of a rotation.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from msgspec.structs import replace

from nbayes import storage
from nbayes.jobs.checksums import Checksums
from nbayes.pipeline.inbox.changes import ChangedInput, StaleEntry, run_file_job
from nbayes.pipeline.inbox.commit_log import ScoredFile
from nbayes.readers.splits import InputFile
from nbayes.runners.base import Runner

COMPRESSED_EXTENSIONS = (".gz", ".bz2", ".zst", ".zstd")
NAME_SEPARATOR = re.compile(r"[\W_]|$")
MAX_CANDIDATES = 64  # for each stem or file ID; keeps the time linear where many files share a name
ROTATION_RANK = 3  # the last of the ranks in `_find_candidates`

Candidates = dict[ChangedInput, list[list[StaleEntry]]]  # for each file, by rank


def match_files(
    changes: Sequence[ChangedInput],
    stale_entries: Sequence[StaleEntry],
    runner: Runner,
    file_errors: dict[str, str],
) -> None:
    """Set each readable file's entry, and match it to at most one stale entry, best evidence first."""
    candidates = _find_candidates(changes, [stale for stale in stale_entries if not stale.entry.row_hashes])
    checksums = _compute_checksums(candidates, runner, file_errors)
    unmatched = {change: checksums[change.file.name] for change in changes if change.file.name in checksums}
    for change, prefixes in unmatched.items():
        change.entry = ScoredFile.from_file(change.file, prefixes[change.file.size], change.file_id)

    def match_prefixes(rank: int) -> None:
        for change, prefixes in list(unmatched.items()):
            ranked = candidates[change][rank]
            matches = [stale for stale in ranked if _is_prefix(stale.entry, change.file, prefixes)]
            if _match_largest(change, matches):
                del unmatched[change]

    for rank in range(ROTATION_RANK):
        match_prefixes(rank)
    copy_index = _index_by_content(stale_entries)
    for change, prefixes in list(unmatched.items()):
        modified = None if storage.is_object_store(change.file.path) else change.file.modified
        copies = copy_index.get((prefixes[change.file.size], modified), [])
        while copies and copies[-1].is_matched:
            copies.pop()
        if _match_largest(change, copies[-1:]):
            del unmatched[change]
    match_prefixes(ROTATION_RANK)

    compressed = {change: candidates[change] for change in unmatched if _is_compressed(change.file.path)}
    _match_decompressed(compressed, runner)


def _match_decompressed(candidates: Candidates, runner: Runner) -> None:
    """Match compressed files by their decompressed content, as a rotation may compress a scored file."""
    sizes = {
        change: sorted({stale.entry.size for stale in chain(*ranks) if not stale.is_matched})
        for change, ranks in candidates.items()
    }
    # A decompression error is left for the reader to report.
    tasks = [(change.file, sizes[change], True) for change in sizes if sizes[change]]
    results = run_file_job(Checksums, tasks, runner, file_errors={})
    for change, ranks in candidates.items():
        if result := results.get(change.file.name):
            prefixes = dict(zip(sizes[change], result[:-1], strict=False))
            matches = [stale for stale in chain(*ranks) if _has_checksum(stale.entry, prefixes)]
            _match_largest(change, matches, is_decompressed=True)
            change.is_scored = bool(change.partial_entry and change.partial_entry.checksum == result[-1])


def _find_candidates(changes: Sequence[ChangedInput], stale_entries: Sequence[StaleEntry]) -> Candidates:
    """Return each file's candidates by rank: same path and ID, same ID, same path, a rotation's name."""
    by_file_id = defaultdict(list)
    by_stem = defaultdict(list)
    for stale in stale_entries:
        if stale.entry.file_id:
            by_file_id[stale.entry.file_id].append(stale)
        by_stem[storage.get_name(stale.entry.path).partition(".")[0]].append(stale)
    candidates = {}
    for change in changes:
        name = storage.get_name(change.file.path)
        same_path = [stale for stale in change.path_entries if not stale.entry.row_hashes]
        rotations = [
            stale
            for separator in NAME_SEPARATOR.finditer(name)
            for stale in by_stem.get(name[: separator.start()], [])[-MAX_CANDIDATES:]
            if _may_be_rotation(stale, change.file)
        ]
        candidates[change] = [
            [stale for stale in same_path if stale.entry.file_id == change.file_id],
            by_file_id.get(change.file_id or "", [])[-MAX_CANDIDATES:],
            same_path,
            rotations,
        ]
    return candidates


def _may_be_rotation(stale: StaleEntry, file: InputFile) -> bool:
    """Return whether `file`, whose name extends the entry's stem, may continue it despite its file ID."""
    entry = stale.entry
    return (
        stale.is_path_listed  # copied, and then truncated
        or stale.is_foreign  # A copy of the project has other file IDs.
        or (_is_compressed(file.path) and not _is_compressed(entry.path))
        or (entry.file_id is None and (file.size > entry.size or file.modified == entry.modified))
    )


def _compute_checksums(
    candidates: Candidates, runner: Runner, file_errors: dict[str, str]
) -> dict[str, dict[int, str]]:
    """Return the checksums of readable files and of their candidates' prefixes, by name and by size."""
    tasks = []
    for change, ranks in candidates.items():
        sizes = {min(stale.entry.size, change.file.size) for stale in chain(*ranks)}
        tasks.append((change.file, sorted({*sizes, change.file.size})))
    results = run_file_job(Checksums, tasks, runner, file_errors)
    return {
        file.name: dict(zip(sizes, results[file.name], strict=True))
        for file, sizes in tasks
        if file.name in results
    }


def _index_by_content(
    stale_entries: Sequence[StaleEntry],
) -> dict[tuple[str, float | None], list[StaleEntry]]:
    """Index by checksum and modification time, which a move between file systems keeps to the second.

    A move within an object store keeps nothing but the content, so there the time is None.
    """
    index = defaultdict(list)
    for stale in stale_entries:
        entry = stale.entry
        if entry.checksum and not entry.row_hashes:
            for modified in {entry.modified, math.floor(entry.modified), None}:
                index[entry.checksum, modified].append(stale)
    return index


def _is_prefix(entry: ScoredFile, file: InputFile, prefixes: dict[int, str]) -> bool:
    if entry.checksum is None:
        return (entry.size, entry.modified) == (file.size, file.modified)
    return _has_checksum(entry, prefixes)


def _has_checksum(entry: ScoredFile, prefixes: dict[int, str]) -> bool:
    return entry.size in prefixes and prefixes[entry.size] == entry.checksum


def _is_compressed(path: str) -> bool:
    return path.lower().endswith(COMPRESSED_EXTENSIONS)


def _match_largest(change: ChangedInput, matches: list[StaleEntry], is_decompressed: bool = False) -> bool:
    """Match `change` to the largest of `matches` that is still unmatched. Returns whether there is one."""
    available = [stale for stale in matches if not stale.is_matched]
    if not available:
        return False
    stale = max(available, key=lambda stale: stale.entry.size)
    stale.is_matched = True
    for duplicate in change.path_entries:  # The same file may also be recorded under an earlier inbox path.
        if duplicate.is_foreign and not stale.is_foreign and duplicate.entry.checksum == stale.entry.checksum:
            duplicate.is_matched = True
    change.is_scored = stale.entry.size == change.file.size
    change.partial_entry = replace(
        stale.entry, path=change.file.path, change_token=None, file_id=change.file_id
    )
    change.file = replace(change.file, scored_bytes=stale.entry.size, is_prefix_decompressed=is_decompressed)
    return True
