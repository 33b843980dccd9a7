"""Files, wherever they are, behind one interface. Paths are strings: `/x`, `hdfs:///x` or `s3://bucket/x`."""

import errno
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import msgspec

from nbayes.errors import ClusterError, ModelError, SettingError, format_install_hint
from nbayes.runtime.parallel import map_concurrently
from nbayes.storage.base import (
    EVERYONE,
    FileInfo,
    FileSystem,
    ObjectStoreCredentials,
    ReadPermissions,
    intersect_permissions,
)
from nbayes.storage.base import OWNER as OWNER
from nbayes.storage.local import LocalFileSystem

if TYPE_CHECKING:
    from nbayes.storage.hdfs.connection import HdfsConnection
    from nbayes.storage.object_store import ObjectFileSystem

Decoded = TypeVar("Decoded")
Result = TypeVar("Result")

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]

HDFS = "hdfs://"
OBJECT_STORES = ("s3://", "gs://", "az://")
MAX_CONCURRENT_CALLS = 8
_LOCAL = LocalFileSystem()
_connection: ContextVar["HdfsConnection | None"] = ContextVar("connection", default=None)
_keys: ContextVar[ObjectStoreCredentials | None] = ContextVar("keys", default=None)


def make_absolute(path: Path) -> str:
    """A path as a user wrote it, in the form that everything else here takes."""
    path = os.fspath(path)
    # Hadoop also writes hdfs:/x, s3a:// and s3n://.
    path = re.sub("^(hdfs|viewfs):/(?!/)", r"\1:///", re.sub("^s3[an]://", "s3://", path))
    if path.startswith("viewfs://"):
        from nbayes.storage.hadoop_config import resolve_viewfs_path

        return make_absolute(resolve_viewfs_path(path))
    if path.startswith((HDFS, *OBJECT_STORES)):
        root = _root(path)
        if not root.startswith(HDFS) and not re.fullmatch(r"\w+://[\w.-]+", root):
            raise SettingError("Expected a bucket's name after the scheme, and no keys: s3://bucket/folder.")
        return root + posixpath.normpath("/" + path.removeprefix(root).lstrip("/"))
    path = path.removeprefix("file://")
    if "://" in path:
        raise SettingError(f"{path}: expected a local path, or hdfs://, viewfs://, s3://, gs:// or az://.")
    before, goes_up, rest = os.path.join(os.path.expanduser(path), "").rpartition("/../")
    # After a link, .. leads to the parent of its target, so it can't simply be cancelled.
    return os.path.abspath(f"{os.path.realpath(before + goes_up).rstrip('/')}/{rest}" if goes_up else rest)


def resolve_links(path: str) -> str:
    """The path with its links followed."""
    return os.path.realpath(path) if is_local(path) else path


def get_identity(path: str) -> Hashable:
    return get_filesystem(path).get_identity(path)


def iter_ancestors(path: str) -> Iterator[str]:
    """The path itself, its folder, and so on up to the root."""
    yield path
    while (above := get_parent(path)) != path and get_name(path):
        yield (path := above)


def get_relative_parts(folder: str, path: str) -> list[str] | None:
    """The names that lead from the folder down to the path, by whatever links, or None if it isn't there."""
    if is_local(folder) == is_local(path):
        wanted = get_identity(folder)
        for spelling in (path, resolve_links(path)):
            for above in iter_ancestors(spelling):
                if get_identity(above) == wanted:
                    return [each for each in spelling[len(above) :].split("/") if each]
    return None


def get_effective_permissions(files: Mapping[str, ReadPermissions], destination: str) -> ReadPermissions:
    """Who may read all these files, given each one's own readers, and so may read what is made of them.

    A file is also guarded by the folders above it, unless the same folders guard the destination.
    """
    guarded = (path for path in files if not is_object_store(path))
    folders = {posixpath.dirname(resolve_links(path) if os.path.islink(path) else path) for path in guarded}
    guards = {above for folder in folders for above in iter_ancestors(resolve_links(make_absolute(folder)))}
    found = map_files(stat, list(guards - set(iter_ancestors(resolve_links(destination)))))
    return intersect_permissions([*files.values(), *(info.permissions for info in found if info)])


def is_local(path: str) -> bool:
    return "://" not in path


def is_object_store(path: str) -> bool:
    return path.startswith(OBJECT_STORES)


@contextmanager
def use_connections(
    connection: "HdfsConnection | None", keys: ObjectStoreCredentials | None = None
) -> Iterator[None]:
    """Reach HDFS and S3 by these within the block, and in the threads that nbayes starts from it."""
    token, keys_token = _connection.set(connection), _keys.set(keys)
    try:
        yield
    finally:
        _connection.reset(token)
        _keys.reset(keys_token)


def get_filesystem(path: str) -> FileSystem:
    if is_local(path):
        return _LOCAL
    if is_object_store(path):
        return _objects(path)
    return _hdfs(_root(path).removeprefix(HDFS), _connection.get())


def _root(path: str) -> str:
    return "/".join(path.split("/", 3)[:3])


def _objects(path: str) -> "ObjectFileSystem":
    return _bucket(_root(path), _keys.get(), os.getpid())  # A forked process can't use its parent's client.


@cache
def _bucket(root: str, keys: ObjectStoreCredentials | None, _process: int) -> "ObjectFileSystem":
    try:
        from nbayes.storage.object_store import ObjectFileSystem
    except ImportError:
        raise SettingError(f"{root} is an object store. {format_install_hint('s3')}") from None
    return ObjectFileSystem(root, keys)


@cache
def _hdfs(authority: str, given: "HdfsConnection | None") -> FileSystem:
    from nbayes.storage.hdfs.connection import HdfsConnection
    from nbayes.storage.hdfs.filesystem import HdfsFileSystem

    return HdfsFileSystem(authority, HdfsConnection.find(authority, given))


def get_name(path: str) -> str:
    return path.rpartition("/")[2]


def get_parent(path: str) -> str:
    return make_absolute(posixpath.dirname(path))


def make_unique_path(folder: str, ending: str) -> str:
    """A fresh path, so that a repeated or duplicate attempt never touches another's file."""
    return f"{folder}/{uuid.uuid4().hex}{ending}"


def stat(path: str) -> FileInfo | None:
    return get_filesystem(path).stat(path)


def exists(path: str) -> bool:
    return stat(path) is not None


def list_directory(folder: str) -> list[FileInfo]:
    """What is in the folder, by name; nothing if there is no such folder."""
    try:
        return sorted(get_filesystem(folder).list_directory(folder))
    except FileNotFoundError:
        return []


class DirectoryListing:
    """For walking a folder. An object store lists all below it at once, and others a folder at a time."""

    def __init__(self, folder: str) -> None:
        self.directories = _objects(folder).list_tree(folder.rstrip("/")) if is_object_store(folder) else {}

    def list_directory(self, folder: str) -> list[FileInfo]:
        known = self.directories.get(folder.rstrip("/"))
        return list_directory(folder) if known is None else known


def get_last_modified(info: FileInfo) -> float:
    """When a file or folder last changed. In an object store, a folder goes by the files in it."""
    if not (info.is_directory and is_object_store(info.path)):
        return info.modified
    return max(
        (file.modified for files in DirectoryListing(info.path).directories.values() for file in files),
        default=0,
    )


def open(path: str) -> BinaryIO:
    return get_filesystem(path).open(path)


def read(path: str, offset: int, length: int) -> memoryview:
    return get_filesystem(path).read(path, offset, length)


def fetch(path: str, size: int) -> tuple[bytes, str | None]:
    return get_filesystem(path).fetch(path, size)


def create(
    path: str, *, overwrite: bool = True, readers: ReadPermissions = EVERYONE, durable: bool = False
) -> AbstractContextManager[BinaryIO]:
    return get_filesystem(path).create(path, overwrite=overwrite, readers=readers, durable=durable)


def remove(path: str) -> None:
    get_filesystem(path).remove(path)


def erase_history(path: str) -> int:
    """Permanently delete what the store retains of the deleted and replaced files at or below `path`.

    Returns the number of object versions deleted. Raises ClusterError if any copy remains, or may remain.
    """
    if path.startswith("s3://"):
        from nbayes.storage.object_versions import delete_noncurrent_versions

        return delete_noncurrent_versions(path, _keys.get())
    if is_object_store(path):
        raise ClusterError(
            f"{_root(path)} may retain deleted objects through versioning or soft delete, and nbayes can "
            "list those only in S3. Check for them, and delete them, with the provider's tools."
        )
    if path.startswith(HDFS):
        from nbayes.storage.hdfs.snapshots import validate_no_snapshot_retains

        validate_no_snapshot_retains(path)
    return 0


def make_private_directory(folder: str) -> None:
    get_filesystem(folder).make_private_directory(folder)


def copy(source: str, target: str, **options: Any) -> None:
    with open(source) as original, create(target, **options) as duplicate:
        shutil.copyfileobj(original, duplicate, 4 << 20)


def move_into(folder: str, sources: Mapping[str, str], readers: ReadPermissions, *, durable: bool) -> None:
    """Move files into a folder, under the names that are the keys, as if `create` had made them there."""
    system, template = get_filesystem(folder), f"{folder}/.nbayes-{uuid.uuid4().hex}.tmp"

    def move(target: str) -> None:
        source = sources[get_name(target)]
        if get_filesystem(source) is system:
            try:
                return system.move(
                    source, target, like=target if exists(target) else template, durable=durable
                )
            except OSError as error:
                if error.errno != errno.EXDEV:  # which means another disk, namespace or encryption zone
                    raise
        copy(source, target, readers=readers, durable=durable)
        return remove(source)

    with create(template, readers=readers, durable=durable):
        pass  # The system gives this empty file what the umask and the folder's default ACL call for.
    try:
        map_files(move, [f"{folder}/{each}" for each in sources])
    finally:
        remove(template)


def validate_writable(path: str) -> None:
    """Raise now what creating this file or folder would raise later."""
    place, info = next((above, info) for above in iter_ancestors(path) if (info := stat(above)))
    if not info.is_directory and place != path:
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), place)
    if is_local(path) and not info.is_directory and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    probe = f"{place if info.is_directory else get_parent(place)}/.nbayes-{uuid.uuid4().hex}.tmp"
    try:
        write_json(probe, None)
    except OSError as error:
        error.filename = path
        raise
    remove(probe)


def link_or_copy(source: str, target: str) -> None:
    """Copy a file that will never change, by a hard link or within a bucket where that can be done."""
    if is_local(source) and is_local(target):
        with suppress(OSError):
            return os.link(source, target)
    if is_object_store(source) and _root(source) == _root(target):
        return _objects(source).copy(source, target)
    return copy(source, target)


def map_files(function: Callable[[str], Result], paths: Sequence[str]) -> list[Result]:
    """Call a function on each path: on HDFS or S3 several at once, since each call mostly waits."""
    if len(paths) > 1 and not all(map(is_local, paths)):
        return map_concurrently(function, paths, MAX_CONCURRENT_CALLS)
    return list(map(function, paths))


def get_total_size(paths: Iterable[str]) -> int:
    return sum(info.size for info in map_files(stat, list(paths)) if info)


def write_json(path: str, value: Any, **options: Any) -> None:
    """Write a value as a JSON file. The options are those of `create`."""
    with create(path, **options) as file:
        file.write(msgspec.json.encode(value))


def read_json(path: str, kind: type[Decoded]) -> Decoded:
    with open(path) as file:
        content = file.read()
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ModelError(f"{path} is damaged: {error}.") from None
