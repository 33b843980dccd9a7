"""The `hdfs` library's client, with time-outs, retries, Kerberos, delegation tokens and clearer errors."""

import errno
import logging
import os
import posixpath
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import hdfs
import requests
import urllib3
from hdfs.client import _Request

from nbayes.errors import ClusterError, format_install_hint
from nbayes.runtime.parallel import Result
from nbayes.storage.base import make_os_error
from nbayes.storage.hdfs.connection import HdfsConnection
from nbayes.storage.hdfs.tokens import DelegationToken, read_task_token

# In seconds. The last attempt begins within RETRY_TIMEOUT_SECONDS, so two silent NameNodes fail in a minute.
TIMEOUTS = (5.0, 15.0)  # to connect, and between bytes
RETRY_TIMEOUT_SECONDS = 25.0
# Circuit breaker: calls fail at once for this long after a timeout, or each cleanup step would wait again.
CIRCUIT_OPEN_SECONDS = 2.0
DATANODE_EXCLUSION_SECONDS = 630.0  # how long a NameNode keeps redirecting to a dead DataNode

_NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError, TimeoutError)
_TRANSIENT_EXCEPTIONS = {
    "ConnectException",
    "RetriableException",
    "SafeModeException",
    "SocketTimeoutException",
    "StandbyException",
}
_ERRNOS = {
    "AccessControlException": errno.EACCES,
    "FileAlreadyExistsException": errno.EEXIST,
    "FileNotFoundException": errno.ENOENT,
    "ParentNotDirectoryException": errno.ENOTDIR,
}
_CROSS_VOLUME_PATTERN = re.compile(
    r"can't be moved .*encryption zone|no eligible destination in the same namespace"
)


def _redact_tokens(text: str) -> str:
    return re.sub(r"\b(delegation|token)=[\w%-]+", r"\1=...", text)


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg = _redact_tokens(record.getMessage())
    record.args = None
    return True


# WebHDFS puts tokens in URLs, which urllib3 logs.
for _logger_name in ("urllib3.connection", "urllib3.connectionpool"):
    logging.getLogger(_logger_name).addFilter(_redact_record)
logging.getLogger("hdfs.client").setLevel(logging.ERROR)  # It logs every call.


class OffsetOutOfRangeError(ClusterError):
    """A read starts at or past the end of the file."""


class ExcludedDataNodes:
    """The DataNodes that failed recently, to which the NameNode is asked not to redirect."""

    def __init__(self) -> None:
        self._expiry_times: dict[str, float] = {}

    def add(self, host: str) -> None:
        with suppress(OSError):
            host = socket.gethostbyname(host)  # The NameNode looks them up by address.
        self._expiry_times[host] = time.monotonic() + DATANODE_EXCLUSION_SECONDS

    def clear_exclusions(self) -> None:
        self._expiry_times = {}

    def __str__(self) -> str:
        return ",".join(
            host for host, expiry_time in self._expiry_times.copy().items() if time.monotonic() < expiry_time
        )


class WebHdfsClient(hdfs.Client):
    """Tries each NameNode once per call, and remembers the one that answered."""

    _get_delegation_token = _Request("GET")
    _cancel_delegation_token = _Request("PUT")

    def __init__(
        self,
        connection: HdfsConnection,
        authority: str,
        excluded_datanodes: ExcludedDataNodes,
        token: DelegationToken,
    ) -> None:
        super().__init__(
            ";".join(connection.urls), timeout=TIMEOUTS, session=_create_session(connection, authority)
        )
        self._excluded_datanodes = excluded_datanodes
        self._token = token
        # The NameNode that is known not to be an Observer.
        self._active_namenode = connection.urls[0] if len(connection.urls) == 1 else None
        self.datanode: str | None = None  # the host of the last redirect
        self._session.hooks["response"].append(self._record_redirect)

    def cancel_token(self, token: str) -> None:
        self._cancel_delegation_token("/", token=token)

    def resolve(self, hdfs_path: str) -> str:
        """Only normalize the path, where the library would also expand #LATEST."""
        return posixpath.normpath(hdfs_path)

    def move(self, source: str, target: str, *, overwrite: bool) -> None:
        """Rename a file. Unlike the library's rename, this can replace another, and reports the cause."""
        options = {"destination": self.resolve(target), "renameoptions": "OVERWRITE" if overwrite else "NONE"}

        def try_rename() -> bool:
            response = self._rename(source, **options)
            return not response.content or response.json()["boolean"]

        # HttpFS ignores the options: it never replaces a file, and reports only that the rename failed.
        while not try_rename():
            self.status(source)  # raises if the source is missing
            if not self.status(target, strict=False):
                raise hdfs.HdfsError(f"renaming {source} to it failed.")
            if not overwrite:
                raise FileExistsError
            self.delete(target)

    def copy_permissions(self, reference: str, path: str) -> None:
        """Copy mode, group and ACL from `reference`. If chgrp fails, the group gets the bits of others."""
        reference_status = self.status(reference)
        status = self.status(path)
        mode = int(reference_status["permission"], 8)
        if reference_status["group"] != status["group"]:
            try:
                self.set_owner(path, group=reference_status["group"])
            except hdfs.HdfsError:
                mode &= ~0o070 | mode << 3
        if reference_status.get("aclBit"):
            self.set_acl(path, ",".join(["user::rw-", "other::---", *self.acl_status(reference)["entries"]]))
        elif status.get("aclBit"):
            self.remove_acl(path)
        if reference_status.get("aclBit") or status.get("aclBit") or mode != int(status["permission"], 8):
            self.set_permission(path, f"{mode:o}")

    def get_home_directory(self) -> str:
        return self._get_home_directory("/").json()["Path"]

    def open_stream(self, path: str, offset: int, length: int | None = None) -> requests.Response:
        return self._open(path, offset=offset, length=length)

    def _create(self, path: str, permission: dict[str, str], **options: Any) -> requests.Response:
        """Unpack the two permission parameters that pass through the single one of the library's `write`."""
        return super()._create(path, **permission, **options)

    def _record_redirect(self, response: requests.Response, **_: Any) -> None:
        if response.is_redirect:
            self.datanode = urlsplit(response.headers["location"]).hostname

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        if "params" not in options:  # The URL is a DataNode's, from a redirect.
            return self._send(method, url, **options)
        namenode = url.partition("/webhdfs/v1")[0]
        parameters = options.pop("params")
        if namenode != self._active_namenode:
            self._validate_active_namenode(namenode)
        if parameters["op"] in ("OPEN", "CREATE"):
            parameters = parameters | {"excludedatanodes": str(self._excluded_datanodes) or None}
            if self._session.auth:
                parameters["delegation"] = self._token.get_or_issue(self._issue_token)
        response = self._send(method, url, params=parameters, **options)
        if not response.ok and "ObserverRetryOnActiveException" in response.text:
            self._active_namenode = None
            raise requests.ConnectionError(f"{namenode} is an Observer")
        if not response.ok and "delegation" in parameters and "InvalidToken" in response.text:
            self._token.invalidate(parameters["delegation"])
            raise requests.ConnectionError("the delegation token has expired")
        return response

    def _validate_active_namenode(self, namenode: str) -> None:
        """Reject an Observer, whose reads are stale. Only a write identifies it, so send a no-op write."""
        response = self._send("PUT", f"{namenode}/webhdfs/v1/.nbayes-no-such-file", params={"op": "SETTIMES"})
        if re.search("(ObserverRetryOnActive|Standby|Retriable)Exception", response.text):
            raise requests.ConnectionError(f"{namenode} is not the active NameNode")
        self._active_namenode = namenode

    def _issue_token(self) -> str:
        return self._get_delegation_token("/").json()["Token"]["urlString"]

    def _send(self, method: str, url: str, **options: Any) -> requests.Response:
        response = super()._request(method, url, **options)
        if response.ok:
            return response
        summary = f"{url.partition('/webhdfs/')[0]} answered {response.status_code} {response.reason}"
        if response.status_code == 401:
            raise ClusterError(f"{summary}. If it uses Kerberos, check your ticket with klist, or run kinit.")
        if "RemoteException" in response.text:
            return response
        if "Premature EOF from inputStream after skipping" in response.text:  # HttpFS's equivalent
            raise OffsetOutOfRangeError(f"{summary}: the offset is past the end of the file.")
        if response.status_code >= 500:
            raise requests.ConnectionError(summary)
        raise ClusterError(f"{summary}. Is that the NameNode's web address, and may you use it?")


def _create_session(connection: HdfsConnection, authority: str) -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # Hadoop's own clients ignore http_proxy too.
    session.verify = connection.trusted_ca_file or True
    if connection.auth == "simple":
        session.params = {"user.name": connection.user_name}
    elif token := read_task_token(authority, connection.urls):
        session.params = {"delegation": token}
    else:
        session.auth = _create_kerberos_auth()
    return session


def _create_kerberos_auth() -> requests.auth.AuthBase:
    try:
        from requests_kerberos import OPTIONAL, HTTPKerberosAuth
    except ImportError as error:
        raise ClusterError(f"This cluster uses Kerberos. {format_install_hint('kerberos')}") from error
    for logger in ("requests_kerberos", "spnego"):
        logging.getLogger(logger).setLevel(logging.INFO)  # Their debug lines quote the ticket.
    # DataNodes take a token from the NameNode's redirect, and so never answer a Kerberos challenge.
    return HTTPKerberosAuth(mutual_authentication=OPTIONAL)


class WebHdfs:
    """Runs calls on one cluster, from any thread or forked process."""

    def __init__(self, authority: str, connection: HdfsConnection) -> None:
        self._connection = connection
        self._authority = authority
        self._thread_state = threading.local()
        self._open_circuit: tuple[float, Exception] | None = None  # the expiry time and the cause
        self._excluded_datanodes = ExcludedDataNodes()
        self._token = DelegationToken(self._cancel_token)

    def call(
        self,
        path: str,
        action: Callable[[WebHdfsClient], Result],
        *,
        extra_seconds: float = 0,
        retry: bool = True,
    ) -> Result:
        """Return the result of the idempotent `action`, retrying transient errors with exponential backoff.

        `extra_seconds` extends the retry timeout. Errors name `path`.
        """
        if (open_circuit := self._open_circuit) and time.monotonic() < open_circuit[0]:
            raise open_circuit[1]
        deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS + extra_seconds
        backoff_seconds = 0.1
        while True:
            client = self._get_client()
            client.datanode = None
            # Errors are raised after the except blocks, unchained: the originals quote URLs with tokens.
            try:
                return action(client)
            except hdfs.HdfsError as error:
                is_transient = self._is_transient_error(error)
                failure = _translate_error(path, error)
            except FileExistsError:
                is_transient = False
                failure = make_os_error(errno.EEXIST, path)
            except _NETWORK_ERRORS as error:
                is_transient = not _is_certificate_error(error)
                failure = self._make_unreachable_error(path, error)
            if is_transient and client.datanode:
                self._excluded_datanodes.add(client.datanode)
            if not (is_transient and retry):
                raise failure
            if time.monotonic() + backoff_seconds > deadline:
                self._open_circuit = (time.monotonic() + CIRCUIT_OPEN_SECONDS, failure)
                raise failure
            time.sleep(backoff_seconds)
            backoff_seconds = min(2 * backoff_seconds, 3)

    def _is_transient_error(self, error: hdfs.HdfsError) -> bool:
        if re.search("No active nodes contain this block|Failed to find datanode", str(error)):
            self._excluded_datanodes.clear_exclusions()  # Too many DataNodes are excluded.
            return True
        return error.exception in _TRANSIENT_EXCEPTIONS

    def _cancel_token(self, token: str) -> None:
        self.call("a delegation token", lambda client: client.cancel_token(token), retry=False)

    def _get_client(self) -> WebHdfsClient:
        """Return this thread's client, since neither sockets nor a Kerberos exchange can be shared."""
        if getattr(self._thread_state, "pid", None) != os.getpid():
            self._thread_state.client = WebHdfsClient(
                self._connection, self._authority, self._excluded_datanodes, self._token
            )
            self._thread_state.pid = os.getpid()
        return self._thread_state.client

    def _make_unreachable_error(self, path: str, error: Exception) -> ClusterError:
        advice = (
            "Set REQUESTS_CA_BUNDLE to the cluster's certificate authority."
            if _is_certificate_error(error)
            else "Is HDFS running?"
        )
        urls = " or ".join(self._connection.urls)
        return ClusterError(f"Can't reach {path} through {urls}. {advice} ({_redact_tokens(str(error))})")


def _is_certificate_error(error: Exception) -> bool:
    return "CERTIFICATE_VERIFY_FAILED" in str(error)


def _translate_error(path: str, error: hdfs.HdfsError) -> Exception:
    message = _redact_tokens(str(error).partition("\n")[0])
    if _CROSS_VOLUME_PATTERN.search(message):
        return OSError(errno.EXDEV, message, path)
    # HDFS reports a file in the middle of a path as an AccessControlException.
    code = errno.ENOTDIR if "(is not a directory)" in message else _ERRNOS.get(error.exception)
    if code and message.startswith("Path is not a file"):
        return make_os_error(errno.EISDIR, path)
    if code:
        return OSError(code, message if code == errno.EACCES else os.strerror(code), path)
    error_class = OffsetOutOfRangeError if "out of the range" in message else ClusterError
    return error_class(f"HDFS refused {path}: {message}")
