"""Normalizing, splitting and generating paths. Apart from `make_absolute`, these take absolute paths."""

import os
import posixpath
import re
import uuid
from collections.abc import Iterator, Sequence

from nbayes.errors import SettingError

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]

HDFS = "hdfs://"
OBJECT_STORE_SCHEMES = ("s3://", "gs://", "az://")


def make_absolute(path: Path) -> str:
    """Return a user's `path` in the normalized, absolute form that the rest of this package takes."""
    # Hadoop also writes hdfs:/x, s3a:// and s3n://.
    path = re.sub("^s3[an]://", "s3://", os.fspath(path))
    path = re.sub("^(hdfs|viewfs):/(?!/)", r"\1:///", path)
    if path.startswith("viewfs://"):
        from nbayes.storage.hadoop_config import resolve_viewfs_path

        return make_absolute(resolve_viewfs_path(path))
    if path.startswith((HDFS, *OBJECT_STORE_SCHEMES)):
        root = get_root(path)
        if is_object_store(root) and not re.fullmatch(r"\w+://[\w.-]+", root):
            # The path isn't quoted, since it may contain credentials.
            raise SettingError("Expected a bucket's name after the scheme, and no keys: s3://bucket/prefix.")
        return root + posixpath.normpath("/" + path.removeprefix(root).lstrip("/"))
    path = path.removeprefix("file://")
    if not is_local(path):
        raise SettingError(f"{path}: expected a local path, or hdfs://, viewfs://, s3://, gs:// or az://.")
    head, separator, tail = os.path.join(os.path.expanduser(path), "").rpartition("/../")
    # After a symbolic link, .. is the parent of the link's target, so it can't be removed lexically.
    return os.path.abspath(f"{os.path.realpath(head + separator).rstrip('/')}/{tail}" if separator else tail)


def resolve_links(path: str) -> str:
    """Return `path` with its symbolic links resolved."""
    return os.path.realpath(path) if is_local(path) else path


def is_local(path: str) -> bool:
    return "://" not in path


def is_object_store(path: str) -> bool:
    return path.startswith(OBJECT_STORE_SCHEMES)


def get_root(path: str) -> str:
    """Return the scheme and authority of a remote `path`, such as s3://bucket."""
    return "/".join(path.split("/", 3)[:3])


def get_name(path: str) -> str:
    return path.rpartition("/")[2]


def get_parent(path: str) -> str:
    return make_absolute(posixpath.dirname(path))


def iter_ancestors(path: str) -> Iterator[str]:
    """Yield `path` itself, its parent, and so on up to the root."""
    yield path
    while (parent := get_parent(path)) != path and get_name(path):
        yield (path := parent)


def make_unique_path(directory: str, extension: str) -> str:
    """Return a random path, so that a retried or speculative attempt never writes another's file."""
    return f"{directory}/{uuid.uuid4().hex}{extension}"


def make_temporary_path(directory: str) -> str:
    """Return a random hidden path in `directory`, which file discovery skips."""
    return posixpath.join(directory, f".nbayes-{uuid.uuid4().hex}.tmp")
