"""S3, Google Cloud Storage and Azure as a FileSystem, through obstore, which also retries transient errors.

A store has only keys. A directory is a prefix of some key, so it has no modification time and is never empty.
"""

import errno
import io
import os
import shutil
import tempfile
import uuid
from collections.abc import Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import IO, Any, BinaryIO

import obstore
from obstore import exceptions
from obstore.store import from_url

from nbayes.errors import ClusterError
from nbayes.runtime import progress
from nbayes.storage.base import (
    EVERYONE,
    OWNER,
    FileInfo,
    ObjectStoreCredentials,
    ReadPermissions,
    RemoteFileReader,
    make_os_error,
)
from nbayes.storage.paths import make_temporary_path

RETRY_CONFIG: Any = {"max_retries": 8, "retry_timeout": timedelta(seconds=30)}
MIN_READ_BYTES = 1 << 17
MAX_READ_BYTES = 8 << 20
SPOOL_BYTES = 8 << 20  # A larger upload is buffered on disk, and sent in parts.
MAX_COPY_BYTES = 5 << 30  # S3's limit for a server-side copy
MAX_CONCURRENT_PARTS = 4
MAX_PART_COUNT = 9000
WRITER_ID_ATTRIBUTE = "nbayeswriter"  # in an object's metadata
TOKEN_WITHOUT_ETAG = "-0"
_PROFILE_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
_ERRNOS = {
    exceptions.AlreadyExistsError: errno.EEXIST,
    exceptions.PermissionDeniedError: errno.EACCES,
    exceptions.UnauthenticatedError: errno.EACCES,
    exceptions.PreconditionError: errno.ENOENT,  # The version that was being read is gone.
    exceptions.NotFoundError: errno.ENOENT,
    FileNotFoundError: errno.ENOENT,
}


class ObjectFileSystem:
    """The objects of one bucket, such as s3://exports."""

    def __init__(self, root: str, credentials: ObjectStoreCredentials | None) -> None:
        self._root = root
        self._credentials = credentials
        self._has_conditional_put = False

    def stat(self, path: str) -> FileInfo | None:
        with suppress(FileNotFoundError):
            # In a versioned bucket, SeaweedFS answers HEAD for a prefix too, with no content and no ETag.
            if self._get_key(path) and (info := self._head_object(path)).change_token != TOKEN_WITHOUT_ETAG:
                return info
        with _translate_errors(path):
            first = next(iter(obstore.list(self._store, self._get_key(path) or None, chunk_size=1)), None)
        return _make_directory_info(path) if first or not self._get_key(path) else None

    def get_identity(self, path: str) -> Hashable:
        return self._root, self._get_key(path)

    def list_directory(self, directory: str) -> list[FileInfo]:
        with _translate_errors(directory):
            listing = obstore.list_with_delimiter(self._store, self._get_key(directory) or None)
        directories = [
            _make_directory_info(f"{self._root}/{prefix}") for prefix in listing["common_prefixes"]
        ]
        files = [
            self._make_file_info(entry)
            for entry in listing["objects"]
            if entry["path"] != self._get_key(directory)
        ]
        if not (directories or files or self.stat(directory)):
            raise make_os_error(errno.ENOENT, directory)
        # Web consoles represent a directory by an empty object with its name.
        directory_paths = {info.path for info in directories}
        return directories + [file for file in files if file.path not in directory_paths]

    def list_tree(self, directory: str) -> dict[str, list[FileInfo]]:
        """Return the sorted children of `directory` and of each subdirectory, in a request per 1,000 keys."""
        tree: dict[str, dict[str, FileInfo]] = {directory: {}}
        with _translate_errors(directory):
            for entries in obstore.list(self._store, self._get_key(directory) or None, chunk_size=1000):
                for info in map(self._make_file_info, entries):
                    while len(info.path) > len(directory):
                        siblings = tree.setdefault(parent := info.path.rpartition("/")[0], {})
                        if info.is_directory or info.path not in siblings:
                            siblings[info.path] = info
                        info = _make_directory_info(parent)
        return {parent: sorted(children.values()) for parent, children in tree.items()}

    def open(self, path: str) -> BinaryIO:
        try:
            with _translate_errors(path):
                return io.BufferedReader(
                    _ObjectReader(self._store, path, obstore.head(self._store, self._get_key(path)))
                )
        except FileNotFoundError:
            if self.stat(path):
                raise make_os_error(errno.EISDIR, path) from None
            raise

    def read(self, path: str, offset: int, length: int) -> memoryview:
        try:
            if length:
                with _translate_errors(path):
                    return memoryview(
                        obstore.get_range(self._store, self._get_key(path), start=offset, length=length)
                    )
        except ClusterError:
            if offset < self._head_object(path).size:  # A store rejects a range that starts past the end.
                raise
        return memoryview(b"")

    def fetch(self, path: str, size: int) -> tuple[bytes, str | None]:
        with _translate_errors(path):
            response = obstore.get(self._store, self._get_key(path))
            change_token = self._make_file_info(response.meta).change_token
            return bytes(response.bytes()), change_token

    @contextmanager
    def create(
        self,
        path: str,
        *,
        overwrite: bool = True,
        permissions: ReadPermissions = EVERYONE,
        durable: bool = False,
    ) -> Iterator[BinaryIO]:
        """Buffer the content and then upload it. The bucket's policy determines who may read it."""
        with tempfile.SpooledTemporaryFile(SPOOL_BYTES, prefix="nbayes-") as stream:
            yield stream  # type: ignore[misc]
            size = stream.seek(0, os.SEEK_END)
            stream.seek(0)
            if not overwrite:
                return self._put_if_absent(path, stream.read())
            part_size = max(SPOOL_BYTES, size // MAX_PART_COUNT)
            content = stream.read() if size <= part_size else _iter_chunks(stream, part_size)
            with _translate_errors(path):
                obstore.put(
                    self._store,
                    self._get_key(path),
                    content,
                    chunk_size=part_size,
                    max_concurrency=MAX_CONCURRENT_PARTS,
                )

    def copy(self, source: str, target: str) -> None:
        """Copy an object on the server, or through this process if it exceeds MAX_COPY_BYTES."""
        if self._head_object(source).size > MAX_COPY_BYTES:
            with self.open(source) as source_file, self.create(target) as target_file:
                shutil.copyfileobj(source_file, target_file, MAX_READ_BYTES)
        else:
            with _translate_errors(source):
                obstore.copy(self._store, self._get_key(source), self._get_key(target))

    def move(self, source: str, target: str, *, reference: str, durable: bool) -> None:
        self.copy(source, target)
        self._delete_keys([self._get_key(source)], source)

    def remove(self, path: str) -> None:
        tree = self.list_tree(path)
        file_keys = [
            self._get_key(info.path) for infos in tree.values() for info in infos if not info.is_directory
        ]
        self._delete_keys(file_keys, path)
        # Some stores keep a directory until its own key is deleted, so delete those too, deepest first.
        self._delete_keys(sorted(map(self._get_key, tree), reverse=True), path)

    def make_private_directory(self, directory: str) -> None:
        """Do nothing: an object store has neither directories nor permission bits."""

    @cached_property
    def _store(self) -> Any:
        options = _build_s3_options(self._credentials) if self._root.startswith("s3:") else {}
        with _translate_errors(self._root):
            return from_url(self._root, retry_config=RETRY_CONFIG, **options)

    def _put_if_absent(self, path: str, content: bytes) -> None:
        """Create an object exclusively. A writer id identifies our own attempt whose response was lost."""
        if not self._supports_conditional_put(path):
            raise ClusterError(
                f"{self._root} ignores If-None-Match, so two runs could overwrite each other's work."
            )
        writer_id = uuid.uuid4().hex
        try:
            with _translate_errors(path):
                obstore.put(
                    self._store,
                    self._get_key(path),
                    content,
                    mode="create",
                    attributes={WRITER_ID_ATTRIBUTE: writer_id},
                )
        except FileExistsError:
            with suppress(FileNotFoundError), _translate_errors(path):
                response = obstore.get(self._store, self._get_key(path), options={"head": True})
                if writer_id in response.attributes.values():
                    return
            raise

    def _supports_conditional_put(self, sibling_path: str) -> bool:
        """Return whether the store honours If-None-Match, by a probe beside the writable `sibling_path`."""
        if not self._has_conditional_put:
            probe_key = self._get_key(make_temporary_path(sibling_path.rpartition("/")[0]))
            try:
                with _translate_errors(sibling_path):
                    for _ in range(2):
                        obstore.put(self._store, probe_key, b"probe", mode="create")
                return False
            except FileExistsError:
                self._has_conditional_put = True
            finally:
                with suppress(OSError, ClusterError):
                    self._delete_keys([probe_key], sibling_path)
        return True

    def _delete_keys(self, keys: list[str], path: str) -> None:
        with suppress(FileNotFoundError), _translate_errors(path):
            if keys:
                obstore.delete(self._store, keys)

    def _get_key(self, path: str) -> str:
        return path.removeprefix(self._root).strip("/")

    def _head_object(self, path: str) -> FileInfo:
        with _translate_errors(path):
            return self._make_file_info(obstore.head(self._store, self._get_key(path)))

    def _make_file_info(self, metadata: Any) -> FileInfo:
        etag = (metadata["e_tag"] or "").strip('"')
        return FileInfo(
            path=f"{self._root}/{metadata['path']}",
            is_directory=False,
            size=metadata["size"],
            modified=int(metadata["last_modified"].timestamp()),  # Listings have milliseconds; HEAD doesn't.
            change_token=f"{etag}-{metadata['size']}",
            permissions=OWNER,  # The store doesn't report who may read an object.
        )


def _iter_chunks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while chunk := stream.read(size):
        progress.advance(0)
        yield chunk


def _make_directory_info(path: str) -> FileInfo:
    return FileInfo(path, is_directory=True, size=0, modified=0, change_token="", permissions=OWNER)


def _build_s3_options(credentials: ObjectStoreCredentials | None) -> dict[str, Any]:
    """Return obstore's options for `credentials` or an AWS profile. Its fallback is the environment."""
    options: dict[str, Any] = (
        {name: value for name, value in vars(credentials).items() if value} if credentials else {}
    )
    files = (os.environ.get(name, default) for name, default in _PROFILE_FILES.items())
    has_credentials = "access_key_id" in options or "AWS_ACCESS_KEY_ID" in os.environ
    if not has_credentials and (
        "AWS_PROFILE" in os.environ or any(Path(file).expanduser().exists() for file in files)
    ):
        import boto3
        from obstore.auth.boto3 import Boto3CredentialProvider

        try:
            session = boto3.Session()
            profile = session._session.get_scoped_config()
            options = {"credential_provider": Boto3CredentialProvider(session)} | options
        except Exception as error:  # botocore has many exception classes for an invalid profile
            raise ClusterError(f"Can't use your AWS profile: {error}") from None
        if "endpoint_url" in profile and "AWS_ENDPOINT_URL" not in os.environ:
            options.setdefault("endpoint", profile["endpoint_url"])
    endpoint = options.get("endpoint") or os.environ.get("AWS_ENDPOINT_URL", "")
    return options | {"client_options": {"allow_http": endpoint.startswith("http://"), "timeout": "5m"}}


@contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    """Convert obstore's errors, keeping only their first line, since the rest can quote a request."""
    try:
        yield
    except (exceptions.BaseError, FileNotFoundError) as error:
        message = str(error).partition("\n")[0].partition("<?xml")[0].partition("<Error>")[0].rstrip(" :")
        code = _ERRNOS.get(type(error), errno.EACCES if "403 Forbidden" in message else None)
        if "NoSuchBucket" in str(error):
            raise ClusterError(f"{path}: there is no such bucket.") from None
        if code == errno.EACCES:
            raise PermissionError(
                code, "Access is denied. Check your keys and the bucket's policy", path
            ) from None
        if code:
            raise make_os_error(code, path) from None
        raise ClusterError(f"Can't reach {path}: {message}") from None


class _ObjectReader(RemoteFileReader):
    """A seekable object. During sequential reads, requests grow and the next chunk is prefetched."""

    def __init__(self, store: Any, path: str, metadata: Any) -> None:
        super().__init__(path, int(metadata["size"]))
        self._store = store
        self._metadata = metadata
        self._chunk = memoryview(b"")
        self._chunk_offset = 0
        self._prefetch: Future[memoryview] | None = None  # the chunk after `_chunk`
        self._executor = ThreadPoolExecutor(1)

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._chunk_offset < len(self._chunk):
            self._load_chunk(min(len(buffer), MAX_READ_BYTES))
        part = self._chunk[self._position - self._chunk_offset :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        super().close()

    def _load_chunk(self, min_length: int) -> None:
        is_sequential = bool(self._chunk) and self._position == self._chunk_offset + len(self._chunk)
        length = max(
            min_length, min(4 * len(self._chunk), MAX_READ_BYTES) if is_sequential else MIN_READ_BYTES
        )
        self._chunk = (
            self._prefetch.result()
            if is_sequential and self._prefetch
            else self._get_range(self._position, length)
        )
        self._chunk_offset = self._position
        end = self._position + len(self._chunk)
        self._prefetch = (
            self._executor.submit(self._get_range, end, length)
            if is_sequential and end < self._size
            else None
        )

    def _get_range(self, start: int, length: int) -> memoryview:
        options: Any = {
            "range": (start, min(start + length, self._size)),
            "if_match": self._metadata["e_tag"],
        }
        with _translate_errors(self.name):
            return memoryview(obstore.get(self._store, self._metadata["path"], options=options).bytes())
