"""The interface that every file system implements, and the types in its signatures."""

import errno
import io
import os
from collections.abc import Hashable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple, Protocol

# Who may read a file or enter a directory: EVERYONE, only its OWNER, or else the name of one group.
ReadPermissions = str
EVERYONE = "*"
OWNER = ""


class FileInfo(NamedTuple):
    path: str
    is_directory: bool
    size: int
    modified: float  # seconds since the epoch; 0 for a directory in an object store
    change_token: str  # differs whenever the content may differ
    permissions: ReadPermissions


@dataclass(frozen=True)
class ObjectStoreCredentials:
    """S3 credentials and endpoint that override the environment's. They stay in the driver's memory."""

    access_key_id: str | None = None
    secret_access_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    region: str | None = None
    endpoint: str | None = None


class FileSystem(Protocol):
    """The operations on one file system. Paths are absolute, with their scheme if they have one.

    Failures are the built-in FileNotFoundError, FileExistsError and PermissionError, with `filename` set.
    """

    def stat(self, path: str) -> FileInfo | None:
        """Return the metadata of a file or directory. None means that it is missing, never forbidden."""

    def get_identity(self, path: str) -> Hashable:
        """Return a value that is equal for two paths if they refer to the same file, existing or not."""

    def list_directory(self, directory: str) -> list[FileInfo]:
        """Return the direct children of `directory`, in any order."""

    def open(self, path: str) -> BinaryIO:
        """Return a buffered, seekable stream for reading."""

    def read(self, path: str, offset: int, length: int) -> memoryview:
        """Return `length` bytes from `offset`, or fewer at the end. Local files are memory-mapped."""

    def fetch(self, path: str, size: int) -> tuple[bytes, str | None]:
        """Return a whole file of `size` bytes, in the fewest calls, and its change token after the read."""

    def create(
        self,
        path: str,
        *,
        overwrite: bool = True,
        permissions: ReadPermissions = EVERYONE,
        durable: bool = False,
    ) -> AbstractContextManager[BinaryIO]:
        """Return a stream whose file appears atomically when the block ends. Parents are created.

        Without `overwrite`, exactly one of several concurrent writers succeeds. A replaced file keeps its
        permissions, and a new one gets the defaults, restricted to `permissions`. A `durable` file survives
        a power failure.
        """

    def move(self, source: str, target: str, *, reference: str, durable: bool) -> None:
        """Move a file over any file at `target`, and give it the permissions of the file `reference`."""

    def remove(self, path: str) -> None:
        """Delete a file or a directory tree, if it exists."""

    def make_private_directory(self, directory: str) -> None:
        """Create `directory` if necessary, and restrict it to its owner."""


def get_permissions_from_mode(mode: int, is_directory: bool, group: ReadPermissions) -> ReadPermissions:
    """Return who has access under `mode`. With an ACL the group bits are a mask, so pass OWNER as `group`."""
    others_bit = 0o1 if is_directory else 0o4
    if not mode & others_bit << 3:
        return OWNER
    return EVERYONE if mode & others_bit else group


def intersect_permissions(permissions: Iterable[ReadPermissions]) -> ReadPermissions:
    """Return who has access under every one of `permissions`."""
    restrictions = set(permissions) - {EVERYONE}
    return OWNER if len(restrictions) > 1 else next(iter(restrictions), EVERYONE)


def make_os_error(code: int, path: str) -> OSError:
    """Return the OSError subclass for the errno `code`, as a system call on `path` would raise it."""
    return OSError(code, os.strerror(code), path)


class RemoteFileReader(io.RawIOBase):
    """Tracks the position in a remote file of a known size. A subclass implements `readinto`."""

    def __init__(self, path: str, size: int) -> None:
        self.name = path
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise make_os_error(errno.EINVAL, self.name)
        self._position = position
        return position
