"""Reading a Delta Lake table's transaction log: its current snapshot, and its individual commits."""

import re
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from nbayes import storage
from nbayes.errors import DataError, format_install_hint
from nbayes.readers.paths import parse_hive_partitions
from nbayes.readers.splits import TableReference

LOG_DIRECTORY = "_delta_log"
COMMIT_FILE = re.compile(r"/\d{20}\.json$")
EXPORT_HINT = "Export it as Parquet, or query it from Python and pass the result."


class FileAction(msgspec.Struct):
    path: str


class LogAction(msgspec.Struct):
    """A line of a commit file."""

    add: FileAction | None = None
    remove: FileAction | None = None


class Commit(NamedTuple):
    added_paths: set[str]
    removes_files: bool


def iter_commits(table_path: str) -> Iterator[Commit]:
    """Yield the commits that are still in the log, newest first."""
    decoder = msgspec.json.Decoder(LogAction)
    for file in reversed(storage.list_directory(f"{table_path}/{LOG_DIRECTORY}")):
        if COMMIT_FILE.search(file.path):
            try:
                with storage.open(file.path) as stream:
                    actions = decoder.decode_lines(stream.read())
            except (FileNotFoundError, msgspec.DecodeError):  # It precedes a checkpoint, which replaces it.
                return
            yield Commit(
                added_paths={f"{table_path}/{unquote(action.add.path)}" for action in actions if action.add},
                removes_files=any(action.remove for action in actions),
            )


def read_snapshot(table_path: str) -> tuple[TableReference, dict[str, tuple[int, ...]]]:
    """Return the table's reference, and by path, the indices of each current file's deleted rows."""
    try:
        import deltalake
    except ImportError:
        raise DataError(f"{table_path}: it is a Delta Lake table. {format_install_hint('delta')}") from None
    with tempfile.TemporaryDirectory(prefix="nbayes-") as log_copy:
        if not storage.is_local(table_path):  # deltalake can't use our connection.
            _copy_log(table_path, log_copy)
        try:
            table = deltalake.DeltaTable(table_path if storage.is_local(table_path) else log_copy)
            return TableReference(table_path, str(table.metadata().id)), _list_files(table, table_path)
        except (deltalake.exceptions.DeltaError, OSError) as error:
            raise DataError(f"{table_path}: its Delta log can't be read ({error}).") from None


def _copy_log(table_path: str, directory: str) -> None:
    for file in storage.list_directory(f"{table_path}/{LOG_DIRECTORY}") + storage.list_directory(table_path):
        if not file.is_directory and (LOG_DIRECTORY in file.path or "/deletion_vector_" in file.path):
            storage.copy(file.path, directory + file.path.removeprefix(table_path))


def _list_files(table: Any, table_path: str) -> dict[str, tuple[int, ...]]:
    import pyarrow as pa

    paths = list(map(unquote, table.get_add_actions()["path"].to_pylist()))
    metadata = table.metadata()
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none" or any(
        "://" in path or set(metadata.partition_columns) - parse_hive_partitions(path).keys()
        for path in paths
    ):
        raise DataError(
            f"{table_path}: this Delta table maps its columns or files to other names. {EXPORT_HINT}"
        )
    deleted_rows = {}
    if "deletionVectors" in (table.protocol().reader_features or ()):
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
            for uri, is_live in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
                rows = (~is_live.values.to_numpy(zero_copy_only=False)).nonzero()[0]
                deleted_rows[storage.get_name(unquote(uri))] = tuple(rows.tolist())
    return {f"{table_path}/{path}": deleted_rows.get(storage.get_name(path), ()) for path in paths}
