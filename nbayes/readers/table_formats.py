"""Detecting table formats among listed files. Delta Lake is supported; Hudi, Iceberg and Hive ACID aren't."""

import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from nbayes import storage
from nbayes.errors import DataError
from nbayes.readers.delta_log import EXPORT_HINT, LOG_DIRECTORY, read_snapshot
from nbayes.readers.splits import InputFile
from nbayes.storage import FileInfo

DATA_FILE = re.compile(r"(\.parquet|\.orc|\.avro|/bucket_[\d_]+)$")
ACID_DIRECTORY = re.compile(r"/((delete_)?delta_\d{7,}_\d{7,}|base_\d{7,})[\w]*/")


def filter_current_files(files: list[InputFile], listings: Mapping[str, list[FileInfo]]) -> list[InputFile]:
    """Return `files` without those that a Delta table has removed or not yet committed.

    `listings` has the children of the directories that are already listed, which saves requests.
    """

    def has_subdirectory(directory: str, name: str) -> bool:
        path = f"{directory.rstrip('/')}/{name}"
        if directory in listings:
            return path in listings
        with suppress(PermissionError):
            return bool((info := storage.stat(path)) and info.is_directory)
        return False

    data_paths = [file.path for file in files if DATA_FILE.search(file.path)]
    for path in data_paths:
        if match := ACID_DIRECTORY.search(path):
            raise _make_unsupported_error(path[: match.start()], "a Hive ACID table")
    directories = {
        ancestor
        for parent in set(map(storage.get_parent, data_paths))
        for ancestor in storage.iter_ancestors(parent)
        if "=" not in storage.get_name(ancestor)
    }
    for directory in sorted(directories):
        if has_subdirectory(directory, LOG_DIRECTORY):
            files = _apply_delta_snapshot(files, directory)
        elif has_subdirectory(directory, ".hoodie"):
            raise _make_unsupported_error(directory, "a Hudi table")
        elif has_subdirectory(directory, "metadata") and any(
            ".metadata.json" in child.path for child in storage.list_directory(f"{directory}/metadata")
        ):
            raise _make_unsupported_error(directory, "an Iceberg table")
    return files


def _make_unsupported_error(directory: str, description: str) -> DataError:
    return DataError(
        f"{directory}: it is {description}, whose files also hold deleted and outdated rows. {EXPORT_HINT}"
    )


def _apply_delta_snapshot(files: list[InputFile], table_path: str) -> list[InputFile]:
    table, deleted_rows = read_snapshot(table_path)
    is_whole_table_listed = any(
        file.relative_path and file.path == f"{table_path}/{file.relative_path}" for file in files
    )
    if is_whole_table_listed:
        for path in deleted_rows.keys() - {file.path for file in files}:
            if not storage.exists(path):
                raise DataError(f"{table_path}: its log lists {path}, which isn't there.")
    return [
        replace(file, deleted_rows=deleted_rows[file.path], table=table)
        if file.path in deleted_rows
        else file
        for file in files
        if file.path in deleted_rows or not file.path.startswith(f"{table_path}/")
    ]
