"""File operations on a path of any file system. `FileSystem` documents those that only dispatch."""

import errno
import os
import shutil
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, BinaryIO

from nbayes.runtime.parallel import Result, map_concurrently
from nbayes.storage.base import EVERYONE, FileInfo, ReadPermissions
from nbayes.storage.filesystems import get_bucket, get_filesystem
from nbayes.storage.paths import (
    get_name,
    get_root,
    is_local,
    is_object_store,
    iter_ancestors,
    make_temporary_path,
    resolve_links,
)

MAX_CONCURRENT_CALLS = 8
COPY_BUFFER_BYTES = 4 << 20


def stat(path: str) -> FileInfo | None:
    return get_filesystem(path).stat(path)


def exists(path: str) -> bool:
    return stat(path) is not None


def get_identity(path: str) -> Hashable:
    return get_filesystem(path).get_identity(path)


def open(path: str) -> BinaryIO:
    return get_filesystem(path).open(path)


def read(path: str, offset: int, length: int) -> memoryview:
    return get_filesystem(path).read(path, offset, length)


def fetch(path: str, size: int) -> tuple[bytes, str | None]:
    return get_filesystem(path).fetch(path, size)


def create(
    path: str, *, overwrite: bool = True, permissions: ReadPermissions = EVERYONE, durable: bool = False
) -> AbstractContextManager[BinaryIO]:
    return get_filesystem(path).create(path, overwrite=overwrite, permissions=permissions, durable=durable)


def remove(path: str) -> None:
    get_filesystem(path).remove(path)


def make_private_directory(directory: str) -> None:
    get_filesystem(directory).make_private_directory(directory)


def list_directory(directory: str) -> list[FileInfo]:
    """Return the entries of `directory`, sorted by name, or an empty list if it doesn't exist."""
    try:
        return sorted(get_filesystem(directory).list_directory(directory))
    except FileNotFoundError:
        return []


class DirectoryListing:
    """Lists the directories of a tree. In an object store, one recursive listing prefetches them all."""

    def __init__(self, root: str) -> None:
        self.directories = get_bucket(root).list_tree(root.rstrip("/")) if is_object_store(root) else {}

    def list_directory(self, directory: str) -> list[FileInfo]:
        entries = self.directories.get(directory.rstrip("/"))
        return list_directory(directory) if entries is None else entries


def get_last_modified(info: FileInfo) -> float:
    """Return the modification time. For a directory in an object store, that is its newest file's."""
    if not (info.is_directory and is_object_store(info.path)):
        return info.modified
    listings = DirectoryListing(info.path).directories.values()
    return max((entry.modified for entries in listings for entry in entries), default=0)


def get_relative_parts(directory: str, path: str) -> list[str] | None:
    """Return the components of `path` relative to `directory`, following links, or None if it is outside."""
    if is_local(directory) == is_local(path):
        directory_identity = get_identity(directory)
        for candidate in (path, resolve_links(path)):
            for ancestor in iter_ancestors(candidate):
                if get_identity(ancestor) == directory_identity:
                    return [part for part in candidate[len(ancestor) :].split("/") if part]
    return None


def copy(source: str, target: str, **options: Any) -> None:
    """Copy a file, possibly between file systems. `options` are those of `create`."""
    with open(source) as source_file, create(target, **options) as target_file:
        shutil.copyfileobj(source_file, target_file, COPY_BUFFER_BYTES)


def link_or_copy(source: str, target: str) -> None:
    """Copy an immutable file, by a hard link or a server-side copy where possible."""
    if is_local(source) and is_local(target):
        with suppress(OSError):
            return os.link(source, target)
    if is_object_store(source) and get_root(source) == get_root(target):
        return get_bucket(source).copy(source, target)
    return copy(source, target)


def move_into(
    directory: str, sources: Mapping[str, str], permissions: ReadPermissions, *, durable: bool
) -> None:
    """Move `sources` (new name → path) into `directory`, with the permissions that `create` would give."""
    filesystem = get_filesystem(directory)
    template = make_temporary_path(directory)

    def move_file(target: str) -> None:
        source = sources[get_name(target)]
        if get_filesystem(source) is filesystem:
            try:
                reference = target if exists(target) else template
                return filesystem.move(source, target, reference=reference, durable=durable)
            except OSError as error:
                if error.errno != errno.EXDEV:  # another disk, namespace or encryption zone
                    raise
        copy(source, target, permissions=permissions, durable=durable)
        return remove(source)

    with create(template, permissions=permissions, durable=durable):
        pass  # The file system applies the umask and the directory's default ACL to this empty file.
    try:
        map_files(move_file, [f"{directory}/{name}" for name in sources])
    finally:
        remove(template)


def map_files(function: Callable[[str], Result], paths: Sequence[str]) -> list[Result]:
    """Return `function(path)` for each path. Remote calls are latency-bound, so they run concurrently."""
    if len(paths) > 1 and not all(map(is_local, paths)):
        return map_concurrently(function, paths, MAX_CONCURRENT_CALLS)
    return list(map(function, paths))


def get_total_size(paths: Iterable[str]) -> int:
    """Return the total size in bytes of those `paths` that exist."""
    return sum(info.size for info in map_files(stat, list(paths)) if info)
