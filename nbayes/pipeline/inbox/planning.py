"""Comparing the inbox with its commit log, to determine what to score and what to commit."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache

from nbayes import storage
from nbayes.pipeline.inbox.changes import ChangedInput, StaleEntry
from nbayes.pipeline.inbox.commit_log import CommitLog, InboxState, PendingFiles, RowHashStore, ScoredFile
from nbayes.pipeline.inbox.file_matching import match_files
from nbayes.pipeline.inbox.row_matching import match_rows
from nbayes.readers.data_source import DataSource
from nbayes.readers.discovery import get_pattern_root, matches_pattern
from nbayes.readers.file_access import validate_unchanged
from nbayes.readers.sources.delta import DeltaSource
from nbayes.readers.sources.factory import create_source
from nbayes.readers.splits import InputFile
from nbayes.runners.base import Runner
from nbayes.storage import ReadPermissions


def plan_pending_files(
    commit_log: CommitLog,
    runner: Runner,
    get_permissions: Callable[[InputFile], ReadPermissions],
    file_errors: dict[str, str],
) -> PendingFiles:
    """Return the inbox's unscored content. Files that can't be read are added to `file_errors`."""
    # The log is read first, so a record that is newer than the listing makes this run's commit fail.
    state = commit_log.read_state()
    source = create_source(commit_log.inbox)
    files = _list_files(source, commit_log, file_errors)
    changes = {
        path: ChangedInput(file, source.get_file_id(file))
        for path, file in files.items()
        if not (path in state.entries and state.entries[path].is_current(file))
    }
    _validate_duplicate_file_ids(state, files, changes)
    stale_entries = _find_stale_entries(
        state, commit_log.inbox, files, changes, has_listing_errors=bool(file_errors)
    )
    late_files = []
    if any(not stale.is_path_listed for stale in stale_entries):  # A listing can miss a file that is moving.
        late_files = [file for path, file in _list_files(source, commit_log, {}).items() if path not in files]

    match_files(list(changes.values()), stale_entries, runner, file_errors)
    store = RowHashStore(commit_log.row_hash_directory, state.next_number, get_permissions)
    table_changes = defaultdict(list)
    for change in changes.values():
        if change.file.table:
            table_changes[change.file.table].append(change)
    for table, members in table_changes.items():
        late_members = [file for file in late_files if file.table == table]
        match_rows(
            DeltaSource(table),
            members,
            late_members,
            stale_entries,
            store=store,
            runner=runner,
            file_errors=file_errors,
        )
    unread_files = late_files + [change.file for change in changes.values() if not change.entry]
    _retain_entries(stale_entries, source, unread_files)

    foreign_stale_entries = [stale for stale in stale_entries if stale.is_foreign]
    retains_foreign_entry = any(stale.is_retained and not stale.is_matched for stale in foreign_stale_entries)
    return PendingFiles(
        output=commit_log.output,
        record_number=state.next_number,
        entries={change.file.name: change.entry for change in changes.values() if change.entry},
        unscored_files=[change.file for change in changes.values() if change.entry and not change.is_scored],
        partial_entries={
            change.file.name: change.partial_entry for change in changes.values() if change.partial_entry
        },
        removed=[stale.entry.path for stale in stale_entries if _should_remove(stale)],
        inbox=[] if retains_foreign_entry else commit_log.inbox,
        expires_foreign_entries=bool(foreign_stale_entries) and not retains_foreign_entry,
    )


def filter_pending_files(commit_log: CommitLog, files: Iterable[InputFile]) -> list[InputFile]:
    """Return the `files` that are probably unscored, judging only by size and modification time."""
    recorded = {(entry.size, entry.modified) for entry in commit_log.read_state().entries.values()}
    return [
        file
        for file in files
        if (file.size, file.modified) not in recorded and not commit_log.is_output(file)
    ]


def _list_files(
    source: DataSource, commit_log: CommitLog, file_errors: dict[str, str]
) -> dict[str, InputFile]:
    return {file.path: file for file in source.list_files(file_errors) if not commit_log.is_output(file)}


def _validate_duplicate_file_ids(
    state: InboxState, files: dict[str, InputFile], changes: dict[str, ChangedInput]
) -> None:
    """Raise `FileChangedError` if a file was listed at two paths because it moved during the listing."""
    file_ids = {change.file_id for change in changes.values() if change.file_id}
    for path, entry in state.entries.items():
        if entry.file_id in file_ids and path in files and path not in changes:
            validate_unchanged(files[path])


def _find_stale_entries(
    state: InboxState,
    patterns: Sequence[str],
    files: dict[str, InputFile],
    changes: dict[str, ChangedInput],
    has_listing_errors: bool,
) -> list[StaleEntry]:
    """Return the entries whose content may have left its path. Also sets each change's `path_entries`."""
    roots = {pattern: get_pattern_root(pattern) for pattern in patterns}
    is_inaccessible = cache(_is_inaccessible)
    stale_entries = []
    foreign_entries = []
    for path, entry in state.entries.items():
        if path in files:
            if path in changes:
                stale_entries.append(StaleEntry(entry, is_path_listed=True))
                changes[path].path_entries.append(stale_entries[-1])
        elif not any(matches_pattern(pattern, root, path) for pattern, root in roots.items()):
            if path in state.foreign_paths:
                foreign_entries.append(entry)
        elif not (has_listing_errors and is_inaccessible(storage.get_parent(path))):
            stale_entries.append(StaleEntry(entry))

    for path, change in changes.items():
        # A file that returns with its change token never left: its volume was unmounted, for example.
        expired = state.removed_entries.get(path)
        if expired and change.file_id and expired.is_current(change.file):
            stale_entries.append(StaleEntry(expired, is_path_listed=True))
            change.path_entries.append(stale_entries[-1])

    relative_paths = _index_by_relative_path(files, roots.values()) if foreign_entries else {}
    for entry in foreign_entries:
        paths = _find_relocated_paths(entry, relative_paths)
        if not paths or any(path in changes for path in paths):
            stale_entries.append(StaleEntry(entry, is_foreign=True, is_path_listed=bool(paths)))
            for path in filter(changes.__contains__, paths):
                changes[path].path_entries.append(stale_entries[-1])
    return stale_entries


def _is_inaccessible(directory: str) -> bool:
    try:
        storage.list_directory(directory)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _index_by_relative_path(paths: Iterable[str], roots: Collection[str]) -> dict[str, list[str]]:
    prefixes = [f"{root.rstrip('/')}/" for root in roots]
    index = defaultdict(list)
    for path in paths:
        prefix = next((prefix for prefix in prefixes if path.startswith(prefix)), None)
        index[path.removeprefix(prefix) if prefix else storage.get_name(path)].append(path)
    return index


def _find_relocated_paths(entry: ScoredFile, relative_paths: dict[str, list[str]]) -> list[str]:
    """Return the listed paths whose part below the inbox is the longest suffix of the entry's path."""
    suffix = entry.path
    while suffix and suffix not in relative_paths:
        suffix = suffix.partition("/")[2]
    return relative_paths.get(suffix, [])


def _retain_entries(
    stale_entries: Sequence[StaleEntry], source: DataSource, unread_files: Sequence[InputFile]
) -> None:
    """Keep for the next run each entry that one of `unread_files` may match then."""
    sizes = {file.size for file in unread_files}
    file_ids = {source.get_file_id(file) for file in unread_files} - {None}
    table_ids = {file.table.id for file in unread_files if file.table}
    for stale in stale_entries:
        entry = stale.entry
        if entry.size in sizes or entry.file_id in file_ids or entry.table_id in table_ids:
            stale.is_retained = True


def _should_remove(stale: StaleEntry) -> bool:
    """Return whether to remove the entry. At a listed path, it stays until the new content is scored."""
    if stale.is_foreign:  # Another pipeline with the same output directory may still need it.
        return False
    return stale.is_matched or not (stale.is_retained or stale.is_path_listed)
