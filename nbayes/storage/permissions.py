"""Access checks: who may read the files derived from some inputs, and whether a path is writable."""

import errno
import os
from collections.abc import Mapping

from nbayes.storage.base import ReadPermissions, intersect_permissions, make_os_error
from nbayes.storage.json_files import write_json
from nbayes.storage.operations import map_files, remove, stat
from nbayes.storage.paths import (
    get_parent,
    is_local,
    is_object_store,
    iter_ancestors,
    make_absolute,
    make_temporary_path,
    resolve_links,
)


def get_effective_permissions(files: Mapping[str, ReadPermissions], destination: str) -> ReadPermissions:
    """Return who may read all `files` (path → its permissions), and therefore anything derived from them.

    A file's ancestor directories restrict it too, except those that also restrict `destination`.
    """
    parents = {
        os.path.dirname(resolve_links(path) if os.path.islink(path) else path)
        for path in files
        if not is_object_store(path)
    }
    ancestors = {path for parent in parents for path in iter_ancestors(resolve_links(make_absolute(parent)))}
    infos = map_files(stat, list(ancestors.difference(iter_ancestors(resolve_links(destination)))))
    return intersect_permissions([*files.values(), *(info.permissions for info in infos if info)])


def validate_writable(path: str) -> None:
    """Raise now the error that creating the file or directory `path` would raise later."""
    existing_path, info = next(
        (ancestor, info) for ancestor in iter_ancestors(path) if (info := stat(ancestor))
    )
    if not info.is_directory and existing_path != path:
        raise make_os_error(errno.ENOTDIR, existing_path)
    if is_local(path) and not info.is_directory and not os.access(path, os.W_OK):
        raise make_os_error(errno.EACCES, path)
    probe_path = make_temporary_path(existing_path if info.is_directory else get_parent(existing_path))
    try:
        write_json(probe_path, None)
    except OSError as error:
        error.filename = path
        raise
    remove(probe_path)
