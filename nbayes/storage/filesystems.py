"""Selecting the file system of a path. Remote ones are imported on first use, to keep start-up fast."""

import os
from functools import cache
from typing import TYPE_CHECKING

from nbayes.errors import SettingError, format_install_hint
from nbayes.storage.base import FileSystem, ObjectStoreCredentials
from nbayes.storage.connections import current_credentials
from nbayes.storage.local import LocalFileSystem
from nbayes.storage.paths import get_root, is_local, is_object_store

if TYPE_CHECKING:
    from nbayes.storage.object_store import ObjectFileSystem

_LOCAL_FILESYSTEM = LocalFileSystem()


def get_filesystem(path: str) -> FileSystem:
    """Return the file system of `path`. Paths with the same root and connection share one instance."""
    if is_local(path):
        return _LOCAL_FILESYSTEM
    if is_object_store(path):
        return get_bucket(path)
    from nbayes.storage.hdfs.filesystem import get_cluster

    return get_cluster(path)


def get_bucket(path: str) -> "ObjectFileSystem":
    """Return the file system of a `path` in an object store."""
    # The process id is in the cache key because a forked process can't use its parent's client.
    return _open_bucket(get_root(path), current_credentials.get(), os.getpid())


@cache
def _open_bucket(root: str, credentials: ObjectStoreCredentials | None, _pid: int) -> "ObjectFileSystem":
    try:
        from nbayes.storage.object_store import ObjectFileSystem
    except ImportError:
        raise SettingError(f"{root} is an object store. {format_install_hint('s3')}") from None
    return ObjectFileSystem(root, credentials)
