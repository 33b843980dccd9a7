"""The commit log, by which each row that arrives in an inbox is scored exactly once.

A run stages its output in `_scored/`, creates the next numbered record, and then publishes the output.
Creating the record is the commit: of concurrent runs only one succeeds, and the others plan again.
If a run crashes after that, the next one publishes its output.
"""

import re
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec
import numpy as np

from nbayes import storage
from nbayes.errors import InputChangedError, ModelError
from nbayes.output.destination import SUCCESS_FILE
from nbayes.readers.splits import InputFile, compute_digest
from nbayes.registry.leases import LEASE_SECONDS
from nbayes.storage import EVERYONE, ReadPermissions
from nbayes.storage.blocks import BlockFile, BlockWriter

OUTPUT_NAME = re.compile(r"/\d{4}-\d\d-\d\dT\d{6}\.\d{6}Z-v\d+\.")


class ScoredFile(msgspec.Struct, frozen=True, array_like=True):
    """A commit record's entry: an inbox file as it was when it was scored."""

    path: str
    size: int
    modified: float
    checksum: str | None = None  # 0.2.0 stored none
    # 0.3.0 stored none of the following.
    change_token: str | None = None  # None if the entry covers only part of the file
    file_id: str | None = None
    table_id: str | None = None  # of the Delta table that the file belongs to
    deleted_digest: str | None = None  # of the indices in its deletion vector
    row_hashes: str | None = None  # the name of its scored rows' hashes in the `RowHashStore`

    @classmethod
    def from_file(cls, file: InputFile, checksum: str, file_id: str | None) -> "ScoredFile":
        return cls(
            path=file.path,
            size=file.size,
            modified=file.modified,
            checksum=checksum,
            change_token=file.change_token,
            file_id=file_id,
            table_id=_get_table_id(file),
            deleted_digest=_compute_deleted_digest(file),
        )

    def is_current(self, file: InputFile) -> bool:
        """Return whether the metadata of `file` proves that this entry covers all of it."""
        return (
            self.change_token == file.change_token
            and self.table_id == _get_table_id(file)
            and self.deleted_digest == _compute_deleted_digest(file)
        )


def _get_table_id(file: InputFile) -> str | None:
    return file.table.id if file.table else None


def _compute_deleted_digest(file: InputFile) -> str | None:
    return compute_digest(file.deleted_rows) if file.deleted_rows else None


class CommitRecord(msgspec.Struct, rename={"permissions": "readers"}):
    """The record that some files were scored, and into which output."""

    output: str | None  # its name; None if the record only brings files' entries up to date
    files: list[ScoredFile]
    permissions: ReadPermissions = EVERYONE
    removed: list[str] = []  # the paths whose earlier entries no longer apply
    inbox: list[str] = []  # the patterns that the run listed, unless it retains a foreign entry


@dataclass
class InboxState:
    """The result of replaying the commit records in order."""

    next_number: int
    entries: dict[str, ScoredFile] = field(default_factory=dict)  # by path
    removed_entries: dict[str, ScoredFile] = field(default_factory=dict)  # by path, if it has no entry now
    foreign_paths: set[str] = field(default_factory=set)  # recorded since the last run with these patterns

    def apply_record(self, record: CommitRecord, inbox: list[str]) -> None:
        for path in record.removed:
            if path in self.entries:
                self.removed_entries[path] = self.entries.pop(path)
        for entry in record.files:
            self.entries[entry.path] = entry
            self.removed_entries.pop(entry.path, None)
        if record.inbox == inbox:
            self.foreign_paths.clear()
        else:
            self.foreign_paths.update(entry.path for entry in record.files)


@dataclass
class RowHashStore:
    """The row hashes that entries name. A name starts with the number of the record it is written for."""

    directory: str
    record_number: int
    get_permissions: Callable[[InputFile], ReadPermissions]

    def write_hashes(self, file: InputFile, hashes: np.ndarray) -> str:
        """Store the hashes of rows of `file`, and return their name."""
        name = f"{self.record_number:06}-{uuid.uuid4().hex}"
        with storage.create(
            f"{self.directory}/{name}", permissions=self.get_permissions(file), durable=True
        ) as stream:
            writer = BlockWriter(stream, {})
            writer.add({"hashes": hashes})
            writer.finish()
        return name

    def read_hashes(self, entry: ScoredFile) -> np.ndarray | None:
        path = f"{self.directory}/{entry.row_hashes}"
        return np.array(BlockFile(path)[0]["hashes"]) if entry.row_hashes and storage.exists(path) else None


class PendingFiles(msgspec.Struct):
    """The inbox's unscored files, and the commit record that is to be written for them."""

    output: str  # the output directory
    record_number: int
    entries: dict[str, ScoredFile]  # by file name
    unscored_files: list[InputFile]
    partial_entries: dict[str, ScoredFile] = {}  # by file name; committed for a file that isn't scored
    removed: list[str] = []  # this and `inbox` are as in `CommitRecord`
    inbox: list[str] = []
    expires_foreign_entries: bool = False  # That takes a record with this `inbox`, even an empty one.

    def commit(
        self, staged_path: str | None, file_errors: Collection[str], permissions: ReadPermissions
    ) -> str | None:
        """Commit the files that aren't named in `file_errors`. Returns the output's final path, if any."""
        name = staged_path and storage.get_name(staged_path)
        scored_entries = {file: entry for file, entry in self.entries.items() if file not in file_errors}
        files = list((self.partial_entries | scored_entries).values())
        if files or self.removed or self.expires_foreign_entries:
            record = CommitRecord(
                output=name, files=files, permissions=permissions, removed=self.removed, inbox=self.inbox
            )
            CommitLog(self.output).commit(self.record_number, record)
        return name and f"{self.output}/{name}"


def make_output_name(version: int, format: str) -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H%M%S.%f}Z-v{version}.{format}"


class CommitLog:
    """The commit records of the `output` directory. `inbox` has the patterns that this run lists."""

    def __init__(self, output: str, inbox: Sequence[str] = ()) -> None:
        self.output = storage.resolve_links(output)
        self.inbox = list(inbox)
        self._directory = f"{self.output}/_scored"
        self.row_hash_directory = f"{self._directory}/rows"

    def read_state(self) -> InboxState:
        """Replay the records, after recovering from runs that crashed."""
        children = {storage.get_name(child.path): child for child in storage.list_directory(self._directory)}
        names = [name for name in children if name.endswith((".json", ".pending")) and name[0] != "."]
        names.sort(key=lambda name: (_get_record_number(name), name))
        state = InboxState(next_number=max(map(_get_record_number, names), default=0) + 1)
        for record in self._read_records(names):
            if children.pop(f"{record.output}.staged", None):
                self._publish_output(record)
            state.apply_record(record, self.inbox)
        for name, child in children.items():
            if name.endswith(".staged") and time.time() - storage.get_last_modified(child) > LEASE_SECONDS:
                storage.remove(child.path)
        self._prune_row_hashes(state)
        return state

    def get_staging_path(self, name: str) -> str:
        """Return the path at which the output called `name` is written before its commit."""
        return f"{self._directory}/{name}.staged/{name}"

    def commit(self, number: int, record: CommitRecord) -> None:
        """Create the record and publish its output. Raises `InputChangedError` if `number` is taken."""
        path = f"{self._directory}/{number:06}.json"
        try:
            storage.write_json(path, record, overwrite=False, permissions=record.permissions, durable=True)
        except FileExistsError:
            # An earlier attempt at the same task may have created it.
            if record.output and storage.read_json(path, CommitRecord).output != record.output:
                storage.remove(storage.get_parent(self.get_staging_path(record.output)))
                raise InputChangedError("Another run has just scored files of this inbox.") from None
        self._publish_output(record)

    def is_output(self, file: InputFile) -> bool:
        """Return whether `file` is an earlier output. The output directory may be in the inbox, or be it."""
        return (
            bool(OUTPUT_NAME.search(file.path))
            and storage.get_relative_parts(self.output, file.path) is not None
        )

    def _read_records(self, names: list[str]) -> list[CommitRecord]:
        paths = [f"{self._directory}/{name}" for name in names]
        try:
            records = storage.map_files(lambda path: storage.read_json(path, CommitRecord), paths)
        except ModelError as error:
            raise ModelError(f"{error} Restore it, or delete it to have its files scored again.") from None
        return [
            record
            for name, record in zip(names, records, strict=True)
            # 0.2.0 wrote a pending record before its output, so that counts only if the output exists.
            if name.endswith(".json") or storage.exists(f"{self.output}/{record.output}")
        ]

    def _prune_row_hashes(self, state: InboxState) -> None:
        """Delete the row hashes that neither an entry nor a later record can refer to."""
        referenced_names = {entry.row_hashes for entry in state.entries.values()}
        for child in storage.list_directory(self.row_hash_directory):
            name = storage.get_name(child.path)
            number = name.partition("-")[0]
            if number.isdecimal() and int(number) < state.next_number and name not in referenced_names:
                storage.remove(child.path)

    def _publish_output(self, record: CommitRecord) -> None:
        """Move a committed output into the output directory. Another run may be doing so concurrently."""
        if record.output is None:
            return
        staging_directory = storage.get_parent(self.get_staging_path(record.output))

        def move_file(path: str) -> None:
            directory = self.output + storage.get_parent(path).removeprefix(staging_directory)
            try:
                storage.move_into(directory, {storage.get_name(path): path}, record.permissions, durable=True)
            except FileNotFoundError:
                if storage.exists(path):
                    raise

        with suppress(FileNotFoundError):
            children = storage.list_directory(staging_directory)
            children += [
                part
                for child in children
                if child.is_directory
                for part in storage.list_directory(child.path)
            ]
            paths = [child.path for child in children if not child.is_directory]
            storage.map_files(move_file, [path for path in paths if not path.endswith(SUCCESS_FILE)])
            storage.map_files(move_file, [path for path in paths if path.endswith(SUCCESS_FILE)])
            storage.remove(staging_directory)


def _get_record_number(name: str) -> int:
    """Return 0 for a record of 0.2.0, which is named by its time and precedes the numbered ones."""
    stem = name.removesuffix(".json")
    return int(stem) if stem.isdecimal() else 0
