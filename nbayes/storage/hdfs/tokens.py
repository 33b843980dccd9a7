"""Delegation tokens, which replace a Kerberos ticket: a task gets one from YARN, the driver requests one."""

import atexit
import base64
import io
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from nbayes.errors import ClusterError

_CREDENTIALS_HEADER = b"HDTS\0"  # Hadoop's Credentials, in the Writable format


class DelegationToken:
    """One token for all of a process's reads and writes, which is cancelled when the process ends.

    Without one, the NameNode issues a token for every redirect, and holds each in memory for a day.
    """

    def __init__(self, cancel: Callable[[str], None]) -> None:
        self._cancel = cancel
        self._lock = threading.Lock()
        self._tokens_by_pid: dict[int, str] = {}  # A forked process must not cancel its parent's.

    def get_or_issue(self, issue: Callable[[], str]) -> str:
        with self._lock:
            if os.getpid() not in self._tokens_by_pid:
                self._tokens_by_pid[os.getpid()] = issue()
                atexit.register(self._cancel_at_exit)
            return self._tokens_by_pid[os.getpid()]

    def invalidate(self, expired_token: str) -> None:
        with self._lock:
            if self._tokens_by_pid.get(os.getpid()) == expired_token:
                del self._tokens_by_pid[os.getpid()]

    def _cancel_at_exit(self) -> None:
        if token := self._tokens_by_pid.pop(os.getpid(), None):
            with suppress(OSError, ClusterError):  # It expires anyway.
                self._cancel(token)


class _Token(NamedTuple):
    token_type: bytes
    service: str  # "ha-hdfs:nameservice" or "address:port"
    serialized: bytes


def read_task_token(authority: str, urls: Sequence[str]) -> str | None:
    """Return this cluster's token from HADOOP_TOKEN_FILE_LOCATION, encoded for WebHDFS."""
    if not (file := os.environ.get("HADOOP_TOKEN_FILE_LOCATION")):
        return None
    tokens = [token for token in _read_tokens(file) if token.token_type == b"HDFS_DELEGATION_TOKEN"]
    if len(tokens) > 1:
        names = _get_cluster_names(authority or urlsplit(os.environ.get("fs_defaultFS", "")).netloc, urls)  # noqa: SIM112
        tokens = [token for token in tokens if token.service.removeprefix("ha-hdfs:").split(":")[0] in names]
    return base64.urlsafe_b64encode(tokens[0].serialized).decode().rstrip("=") if tokens else None


def _get_cluster_names(authority: str, urls: Sequence[str]) -> set[str]:
    """Return every name by which a token's service may refer to this cluster."""
    names = {authority.split(":")[0]}
    for url in urls:
        host = urlsplit(url).hostname or ""
        names.add(host)
        with suppress(OSError):
            names.add(socket.gethostbyname(host))
    return names


def _read_tokens(file: str) -> Iterator[_Token]:
    try:
        content = Path(file).read_bytes()
    except OSError as error:
        raise ClusterError(f"Can't read HADOOP_TOKEN_FILE_LOCATION: {error}") from error
    stream = io.BytesIO(content)
    if stream.read(len(_CREDENTIALS_HEADER)) != _CREDENTIALS_HEADER:
        raise ClusterError(f"{file} is not a Hadoop token file in the Writable format.")
    for _ in range(_read_vint(stream)):
        stream.read(_read_vint(stream))  # the token's alias
        start = stream.tell()
        _identifier, _password, token_type, service = (stream.read(_read_vint(stream)) for _ in range(4))
        yield _Token(token_type, service.decode(), content[start : stream.tell()])


def _read_vint(stream: io.BytesIO) -> int:
    """Read Hadoop's VInt: a first byte below 128 is the value, and otherwise 144 minus the value's length."""
    first_byte = int.from_bytes(stream.read(1))
    return first_byte if first_byte < 128 else int.from_bytes(stream.read(144 - first_byte))
