"""HDFS as a FileSystem, over WebHDFS."""

import errno
import io
import os
import posixpath
import tempfile
import uuid
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from operator import methodcaller
from typing import Any, BinaryIO

import requests

from nbayes.errors import ClusterError
from nbayes.runtime import progress
from nbayes.runtime.parallel import raise_if_cancelled
from nbayes.storage.base import (
    EVERYONE,
    OWNER,
    FileInfo,
    ReadPermissions,
    RemoteFileReader,
    get_permissions_from_mode,
    make_os_error,
)
from nbayes.storage.connections import current_hdfs_connection
from nbayes.storage.hadoop_config import get_default_filesystem, get_hadoop_user, get_umask, read_config
from nbayes.storage.hdfs.connection import HdfsConnection
from nbayes.storage.hdfs.webhdfs import OffsetOutOfRangeError, WebHdfs, WebHdfsClient
from nbayes.storage.paths import HDFS, get_parent, get_root, make_absolute

_BUFFER_BYTES = 1 << 20
_MIN_UPLOAD_BYTES_PER_SECOND = 5e6  # extends the retry timeout in proportion to an upload's size

FileStatus = dict[str, Any]


class HdfsFileSystem:
    """The files under hdfs://authority/, where an empty authority means Hadoop's default cluster."""

    def __init__(self, authority: str, connection: HdfsConnection) -> None:
        self._prefix = f"hdfs://{authority}"
        self.connection = connection
        self._webhdfs = WebHdfs(authority, connection)
        self._umask = get_umask()

    def stat(self, path: str) -> FileInfo | None:
        status = self._find_status(path)
        return _make_file_info(path, status) if status else None

    def get_identity(self, path: str) -> Hashable:
        return self.connection.addresses, self._strip_prefix(path)

    def list_directory(self, directory: str) -> list[FileInfo]:
        entries = self._webhdfs.call(
            directory, lambda client: client.list(self._strip_prefix(directory), status=True)
        )
        parent = self._prefix + self._strip_prefix(directory).rstrip("/")
        return [_make_file_info(f"{parent}/{name}", status) for name, status in entries]

    def open(self, path: str) -> BinaryIO:
        status = self._get_status(path)
        if status["type"] == "DIRECTORY":
            raise make_os_error(errno.EISDIR, path)
        return io.BufferedReader(
            _HdfsReader(self._webhdfs, path, self._strip_prefix(path), status), _BUFFER_BYTES
        )

    def read(self, path: str, offset: int, length: int) -> memoryview:
        def read_range(client: WebHdfsClient) -> bytes:
            with client.open_stream(self._strip_prefix(path), offset, length) as response:
                return response.raw.read()

        try:
            return memoryview(self._webhdfs.call(path, read_range))
        except OffsetOutOfRangeError:
            return memoryview(b"")

    def fetch(self, path: str, size: int) -> tuple[bytes, str | None]:
        content = bytes(self.read(path, 0, size)) if size else b""
        info = self.stat(path)
        return content, info.change_token if info else None

    @contextmanager
    def create(
        self,
        path: str,
        *,
        overwrite: bool = True,
        permissions: ReadPermissions = EVERYONE,
        durable: bool = False,
    ) -> Iterator[BinaryIO]:
        """Buffer on local disk, so that the upload can be retried. Replication makes the file durable."""
        with tempfile.NamedTemporaryFile(prefix="nbayes-") as buffer:
            # The caller gets a stream of its own, which it may close.
            with open(buffer.name, "wb") as stream:
                yield stream
            self.upload(buffer, path, overwrite=overwrite, permissions=permissions)  # type: ignore[arg-type]

    def upload(
        self,
        content: BinaryIO,
        path: str,
        *,
        overwrite: bool,
        permissions: ReadPermissions = EVERYONE,
        before_commit: Callable[[], object] = lambda: None,
    ) -> None:
        """Upload the seekable `content` atomically. `before_commit` may raise to prevent the commit."""
        temporary_paths: list[str] = []
        group = self._make_directories(get_parent(path))["group"]  # which a new file inherits
        is_replacement = overwrite and self._find_status(path)
        mode = 0o600 if is_replacement else {EVERYONE: 0o666, group: 0o660}.get(permissions, 0o600)

        def write_temporary_file(client: WebHdfsClient) -> int:
            # Each attempt has its own path: a busy DataNode may process an abandoned one after the next.
            temporary_paths.append(
                posixpath.join(posixpath.dirname(self._strip_prefix(path)), f".{uuid.uuid4().hex}.tmp")
            )
            content.seek(0)
            client.write(
                temporary_paths[-1], _iter_chunks(content), permission=self._build_permission_parameters(mode)
            )
            return client.status(temporary_paths[-1])["fileId"]

        try:
            file_id = self._webhdfs.call(
                path,
                write_temporary_file,
                extra_seconds=content.seek(0, os.SEEK_END) / _MIN_UPLOAD_BYTES_PER_SECOND,
            )
            before_commit()
            if is_replacement:
                self._webhdfs.call(
                    path, methodcaller("copy_permissions", self._strip_prefix(path), temporary_paths[-1])
                )
            self._rename(self._prefix + temporary_paths[-1], path, file_id, overwrite=overwrite)
            temporary_paths.pop()
        finally:
            with suppress(OSError, ClusterError):  # No retries, since the cluster may be down.
                for temporary_path in temporary_paths:
                    self._webhdfs.call(path, methodcaller("delete", temporary_path), retry=False)

    def get_home_directory(self) -> str:
        return self._prefix + self._webhdfs.call(f"{self._prefix}/user", WebHdfsClient.get_home_directory)

    def is_snapshottable(self, path: str) -> bool:
        return bool((self._find_status(path) or {}).get("snapshotEnabled"))

    def make_private_directory(self, directory: str) -> None:
        if int(self._make_directories(directory)["permission"], 8) & 0o077:
            self._webhdfs.call(
                directory, lambda client: client.set_permission(self._strip_prefix(directory), "700")
            )

    def move(self, source: str, target: str, *, reference: str, durable: bool) -> None:
        file_id = self._get_status(source)["fileId"]
        self._webhdfs.call(
            target,
            methodcaller("copy_permissions", self._strip_prefix(reference), self._strip_prefix(source)),
        )
        self._rename(source, target, file_id, overwrite=True)

    def remove(self, path: str) -> None:
        with suppress(NotADirectoryError):
            self._webhdfs.call(path, lambda client: client.delete(self._strip_prefix(path), recursive=True))

    def _strip_prefix(self, path: str) -> str:
        """Return `path` without hdfs://authority. urlsplit would misread a # or ? in a file name."""
        name = path.removeprefix(self._prefix) or "/"
        if not (path.startswith(self._prefix) and name.startswith("/")):
            raise ValueError(f"{path} is not under {self._prefix}/")
        return name

    def _get_status(self, path: str) -> FileStatus:
        return self._webhdfs.call(path, lambda client: client.status(self._strip_prefix(path)))

    def _find_status(self, path: str) -> FileStatus | None:
        try:
            return self._get_status(path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _make_directories(self, directory: str) -> FileStatus:
        """Create one level at a time, since HDFS gives intermediate ones their parent's permissions."""
        if status := self._find_status(directory):
            return status
        self._make_directories(get_parent(directory))
        self._webhdfs.call(
            directory,
            lambda client: client._mkdirs(
                self._strip_prefix(directory), **self._build_permission_parameters(0o777)
            ),
        )
        return self._get_status(directory)

    def _build_permission_parameters(self, mode: int) -> dict[str, str]:
        """Return `mode` with the umask applied, and also without it, which applies under a default ACL."""
        return {"permission": f"{mode & ~self._umask:o}", "unmaskedpermission": f"{mode:o}"}

    def _rename(self, source: str, target: str, file_id: int, *, overwrite: bool) -> None:
        move = methodcaller(
            "move", self._strip_prefix(source), self._strip_prefix(target), overwrite=overwrite
        )
        try:
            self._webhdfs.call(target, move)
        except (FileNotFoundError, FileExistsError):
            # A rename whose response was lost fails on retry. The file id shows that it succeeded.
            if (self._find_status(target) or {}).get("fileId") != file_id:
                raise


def get_cluster(path: str) -> HdfsFileSystem:
    """Return the file system of an hdfs:// `path`."""
    return _open_cluster(get_root(path).removeprefix(HDFS), current_hdfs_connection.get())


def get_default_cluster() -> HdfsFileSystem:
    """Return Hadoop's default cluster or, behind viewfs://, the one with the user's home directory."""
    is_viewfs = get_default_filesystem(read_config("core-site.xml")).startswith("viewfs:")
    return get_cluster(make_absolute(f"viewfs:///user/{get_hadoop_user()}") if is_viewfs else HDFS)


@cache
def _open_cluster(authority: str, override: HdfsConnection | None) -> HdfsFileSystem:
    return HdfsFileSystem(authority, HdfsConnection.find(authority, override))


def _iter_chunks(content: BinaryIO) -> Iterator[bytes]:
    while chunk := content.read(_BUFFER_BYTES):
        yield chunk
        raise_if_cancelled()
        progress.advance(0)


def _make_file_info(path: str, status: FileStatus) -> FileInfo:
    is_directory = status["type"] == "DIRECTORY"
    group = OWNER if status.get("aclBit") else status["group"]
    return FileInfo(
        path=path,
        is_directory=is_directory,
        size=status["length"],
        modified=status["modificationTime"] / 1000,
        change_token=f"{status['fileId']}-{status['length']}-{status['modificationTime']}",
        permissions=get_permissions_from_mode(int(status["permission"], 8), is_directory, group),
    )


class _HdfsReader(RemoteFileReader):
    """A seekable HDFS file. One request serves all reads, until a seek or a broken connection."""

    def __init__(self, webhdfs: WebHdfs, path: str, hdfs_path: str, status: FileStatus) -> None:
        super().__init__(path, status["length"])
        self._webhdfs = webhdfs
        self._hdfs_path = hdfs_path
        self._file_id = status["fileId"]
        self._response: requests.Response | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        previous_position = self._position
        if super().seek(offset, whence) != previous_position:
            self._close_response()
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._read_next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        """Read the rest in large chunks, whereas the inherited method reads 8 kB at a time."""
        return b"".join(iter(lambda: self._read_next(self._size), b""))

    def close(self) -> None:
        self._close_response()
        super().close()

    def _read_next(self, size: int) -> bytes:
        # The limit restarts the retry timeout whenever the read makes progress.
        size = min(size, self._size - self._position, 8 * _BUFFER_BYTES)
        if size <= 0:
            return b""
        data = self._webhdfs.call(self.name, lambda client: self._receive_bytes(client, size))
        self._position += len(data)
        return data

    def _receive_bytes(self, client: WebHdfsClient, size: int) -> bytes:
        try:
            if self._response is None:
                self._response = client.open_stream(self._hdfs_path, self._position)
                if client.status(self._hdfs_path)["fileId"] != self._file_id:
                    raise ClusterError(f"{self.name} was replaced while it was being read.")
            if data := self._response.raw.read(size):
                return data
            raise ConnectionError("the response ended early")
        except BaseException:
            self._close_response()
            raise

    def _close_response(self) -> None:
        if self._response is not None:
            self._response.close()
            self._response = None
