"""The local file system."""

import ctypes
import errno
import fcntl
import grp
import mmap
import os
import shutil
import stat
import struct
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import BinaryIO

from nbayes.storage.base import (
    EVERYONE,
    OWNER,
    FileInfo,
    ReadPermissions,
    get_permissions_from_mode,
    make_os_error,
)
from nbayes.storage.paths import make_temporary_path

ACL_ATTRIBUTE = "system.posix_acl_access"  # the extended attribute in which Linux keeps a file's ACL
LOCK_FILE = ".nbayes.lock"
AT_FDCWD = -100
STATX_BTIME = 0x800
STATX_STRUCT = struct.Struct(
    "=I76xqI164x"
)  # Linux's `struct statx`: stx_mask, and stx_btime in seconds and ns


class LocalFileSystem:
    def stat(self, path: str) -> FileInfo | None:
        try:
            return _make_file_info(path, os.stat(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def get_identity(self, path: str) -> Hashable:
        try:
            status = os.stat(path)
        except OSError:
            directory, name = os.path.split(os.path.realpath(path))
            return self.get_identity(directory), name
        return status.st_dev, status.st_ino

    def list_directory(self, directory: str) -> list[FileInfo]:
        entries = []
        prefix = os.path.join(directory, "")
        for path in (prefix + name for name in os.listdir(directory)):
            try:
                entries.append(_make_file_info(path, os.stat(path)))
            except OSError:
                # A broken link is listed as an empty file, and a file that was just deleted is skipped.
                with suppress(FileNotFoundError):
                    entries.append(_make_file_info(path, os.lstat(path))._replace(size=0))
        return entries

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def read(self, path: str, offset: int, length: int) -> memoryview:
        with open(path, "rb", buffering=0) as file:
            length = min(length, os.fstat(file.fileno()).st_size - offset)
            if length <= 0:
                return memoryview(b"")
            padding = offset % mmap.ALLOCATIONGRANULARITY
            mapped = mmap.mmap(
                file.fileno(), padding + length, offset=offset - padding, access=mmap.ACCESS_READ
            )
        return memoryview(mapped)[padding:]

    def fetch(self, path: str, size: int) -> tuple[bytes, str | None]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            content = os.read(descriptor, size)
            while len(content) < size and (chunk := os.read(descriptor, size - len(content))):
                content += chunk
            return content, _make_change_token(os.fstat(descriptor))
        finally:
            os.close(descriptor)

    @contextmanager
    def create(
        self,
        path: str,
        *,
        overwrite: bool = True,
        permissions: ReadPermissions = EVERYONE,
        durable: bool = False,
    ) -> Iterator[BinaryIO]:
        directory = os.path.dirname(path)
        _make_directories(directory, durable)
        temporary_path = make_temporary_path(directory)
        mode = {EVERYONE: 0o666, OWNER: 0o600}.get(permissions, 0o660)
        try:
            with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if overwrite and os.path.isfile(path):
                    _copy_permissions(path, temporary_path)
                elif permissions not in (EVERYONE, OWNER):
                    _set_permissions(temporary_path, os.stat(temporary_path).st_mode, permissions)
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            (os.replace if overwrite else _rename_exclusively)(temporary_path, path)
        except OSError as error:
            if error.errno and error.filename in (None, temporary_path):
                error.filename = path
                error.filename2 = None
            raise
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary_path)
        if durable:
            _sync_path(directory)

    def move(self, source: str, target: str, *, reference: str, durable: bool) -> None:
        _copy_permissions(reference, source)
        if durable:
            _sync_path(source)
        os.replace(source, target)
        if durable:
            _sync_path(os.path.dirname(target))

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            (shutil.rmtree if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)

    def make_private_directory(self, directory: str) -> None:
        os.makedirs(directory, 0o700, exist_ok=True)
        _set_permissions(directory, os.stat(directory).st_mode & ~0o077)


def get_file_id(path: str) -> str | None:
    """Return the inode number and the birth time, or None without the latter, as inodes are reused."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    birth_time = getattr(status, "st_birthtime", None) or _read_linux_birth_time(path)
    return f"{status.st_ino}-{birth_time}" if birth_time else None


def _read_linux_birth_time(path: str) -> int | None:
    """Return the birth time in nanoseconds, which `os.stat` omits on Linux."""
    statx = getattr(_load_libc(), "statx", None)
    buffer = ctypes.create_string_buffer(STATX_STRUCT.size)
    if statx is None or statx(AT_FDCWD, os.fsencode(path), 0, STATX_BTIME, buffer) != 0:
        return None
    mask, seconds, nanoseconds = STATX_STRUCT.unpack(buffer.raw)
    return seconds * 10**9 + nanoseconds if mask & STATX_BTIME else None


@cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _make_file_info(path: str, status: os.stat_result) -> FileInfo:
    is_directory = stat.S_ISDIR(status.st_mode)
    permissions = get_permissions_from_mode(status.st_mode, is_directory, _get_group_name(status.st_gid))
    if permissions not in (EVERYONE, OWNER) and _read_acl(path):
        permissions = OWNER
    return FileInfo(
        path, is_directory, status.st_size, status.st_mtime, _make_change_token(status), permissions
    )


def _make_change_token(status: os.stat_result) -> str:
    """Include the ctime, which detects a rewrite that preserves size and mtime, as `cp -p` can."""
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def _rename_exclusively(temporary_path: str, path: str) -> None:
    """Atomically publish `temporary_path` as `path`, or raise FileExistsError."""
    try:
        os.link(temporary_path, path)
    except FileExistsError:
        raise
    except OSError:  # The volume has no hard links. The kernel releases this lock if its holder dies.
        with open(os.path.join(os.path.dirname(path), LOCK_FILE), "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if os.path.lexists(path):
                raise make_os_error(errno.EEXIST, path) from None
            os.rename(temporary_path, path)


def _make_directories(directory: str, durable: bool) -> None:
    if not os.path.isdir(directory):
        _make_directories(os.path.dirname(directory), durable)
        os.makedirs(directory, exist_ok=True)
        if durable:
            _sync_path(os.path.dirname(directory))


def _sync_path(path: str) -> None:
    """Flush a file's content, or a directory's entries, to the disk."""
    with suppress(PermissionError):  # a directory that is writable but not readable
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some mounts can't fsync a directory.
                raise
        finally:
            os.close(descriptor)


def _copy_permissions(reference: str, path: str) -> None:
    status = os.stat(reference)
    with suppress(OSError):  # Only root may change a file's owner.
        os.chown(path, status.st_uid, -1)
    with suppress(OSError):
        if acl := _read_acl(reference):
            os.setxattr(path, ACL_ATTRIBUTE, acl)
        elif _read_acl(path):
            os.removexattr(path, ACL_ATTRIBUTE)
    _set_permissions(path, status.st_mode, _get_group_name(status.st_gid))


def _set_permissions(path: str, mode: int, group: str | None = None) -> None:
    """Set the mode and group. If `group` can't be set, limit the group bits to those of others."""
    try:
        if group and group != _get_group_name(os.stat(path).st_gid):
            shutil.chown(path, group=int(group) if group.isdecimal() else group)
    except (OSError, LookupError):
        mode &= ~0o070 | mode << 3
    with suppress(OSError):  # Some volumes have no permissions to set.
        os.chmod(path, stat.S_IMODE(mode))


def _read_acl(path: str) -> bytes | None:
    with suppress(OSError, AttributeError):  # The file has no ACL, or this isn't Linux.
        return os.getxattr(path, ACL_ATTRIBUTE)
    return None


@cache
def _get_group_name(group_id: int) -> str:
    try:
        return grp.getgrgid(group_id).gr_name
    except KeyError:
        return str(group_id)
