"""HdfsFileSystem behind a proxy that injects faults into its requests to the real cluster."""

import io
import logging
import random
import re
import socket
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from nbayes.errors import ClusterError
from nbayes.storage.hdfs import webhdfs
from nbayes.storage.hdfs.connection import HdfsConnection
from nbayes.storage.hdfs.filesystem import HdfsFileSystem

CONTENT = random.Random(0).randbytes(5_000_000)
STANDBY_RESPONSE = (
    b'{"RemoteException": {"exception": "StandbyException", "message": "not supported in state standby"}}'
)


class FaultProxy(BaseHTTPRequestHandler):
    """Forwards requests, and truncates one response for each of `server.truncated_operations`."""

    def do_GET(self):
        if self.server.standby:
            return self.send_body(403, STANDBY_RESPONSE, len(STANDBY_RESPONSE))
        url = self.server.target + (
            re.sub("renameoptions=\\w+", "", self.path) if self.server.httpfs else self.path
        )
        upstream = requests.request(self.command, url, allow_redirects=self.command == "GET", timeout=30)
        body = upstream.content
        if self.server.truncated_operations and f"op={self.server.truncated_operations[0]}" in self.path:
            self.server.truncated_operations.pop(0)
            self.server.last_truncated_path = self.path.partition("?")[0].removeprefix("/webhdfs/v1")
            if not body:
                return None
            body = body[: len(body) // 2]
        return self.send_body(
            upstream.status_code, body, len(upstream.content), upstream.headers.get("Location", "")
        )

    do_PUT = do_DELETE = do_GET

    def send_body(self, status, body, length, location=""):
        self.send_response(status)
        self.send_header("Content-Length", length)
        self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def start_proxy(hdfs):
    servers = []

    def start_proxy(*truncated_operations, standby=False, httpfs=False):
        server = ThreadingHTTPServer(("127.0.0.1", 0), FaultProxy)
        server.target = hdfs.connection.urls[0]
        server.truncated_operations = list(truncated_operations)
        server.standby = standby
        server.httpfs = httpfs
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        servers.append(server)
        return server

    yield start_proxy
    for server in servers:
        server.shutdown()
        server.server_close()
        assert not server.truncated_operations


def connect(*urls, **fields):
    return HdfsFileSystem("", HdfsConnection(urls, **fields))


def test_broken_reads_resume(directory, write_file, start_proxy):
    path = write_file(f"{directory}/a", CONTENT)
    with connect(start_proxy("OPEN", "OPEN").url).open(path) as stream:
        assert b"".join(iter(lambda: stream.read(100_000), b"")) == CONTENT
    assert connect(start_proxy("OPEN").url).read(path, 7, 1000) == CONTENT[7:1007]


def test_rename_and_exclusive_create_survive_lost_response(hdfs, directory, start_proxy):
    with connect(start_proxy("CREATE", "RENAME").url).create(f"{directory}/a", overwrite=False) as stream:
        stream.write(b"mine")
    connect(start_proxy("RENAME").url).move(
        f"{directory}/a", f"{directory}/b", reference=f"{directory}/a", durable=True
    )
    assert [(child.path, child.size) for child in hdfs.list_directory(directory)] == [(f"{directory}/b", 4)]


def test_create_works_if_gateway_ignores_rename_options(hdfs, directory, write_file, start_proxy):
    """HttpFS does. Without them, the NameNode answers as HttpFS would."""
    gateway = connect(start_proxy(httpfs=True).url)
    path = write_file(f"{directory}/a", b"old")
    with pytest.raises(FileExistsError), gateway.create(path, overwrite=False) as stream:
        stream.write(b"second")
    assert hdfs.read(path, 0, 9) == b"old"
    with gateway.create(path) as stream:
        stream.write(b"new")
    assert [hdfs.read(child.path, 0, 9) for child in hdfs.list_directory(directory)] == [b"new"]


def test_abandoned_attempt_does_not_corrupt_file(hdfs, directory, write_file, start_proxy):
    server = start_proxy("CREATE")

    def write_abandoned_attempt():
        write_file(f"hdfs://{server.last_truncated_path}", CONTENT[:9])

    connect(server.url).upload(
        io.BytesIO(CONTENT), f"{directory}/a", overwrite=False, before_commit=write_abandoned_attempt
    )
    assert [(child.path, child.size) for child in hdfs.list_directory(directory)] == [
        (f"{directory}/a", len(CONTENT))
    ]


def test_failover_survives_interval_without_active_namenode(
    directory, write_file, start_proxy, unreachable_url
):
    path = write_file(f"{directory}/a", b"text")
    first = start_proxy()
    second = start_proxy(standby=True)
    hdfs = connect(unreachable_url, first.url, second.url)
    assert hdfs.read(path, 0, 9) == b"text"
    first.standby = True
    threading.Timer(0.3, setattr, [second, "standby", False]).start()
    assert hdfs.read(path, 0, 9) == b"text"


def test_silent_namenode_times_out(monkeypatch):
    assert webhdfs.RETRY_TIMEOUT_SECONDS + 2 * max(webhdfs.TIMEOUTS) < 60
    monkeypatch.setattr(webhdfs, "TIMEOUTS", (0.1, 0.1))
    monkeypatch.setattr(webhdfs, "RETRY_TIMEOUT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent_socket:
        url = f"http://127.0.0.1:{silent_socket.getsockname()[1]}"
        start_time = time.monotonic()
        with pytest.raises(ClusterError, match=url):
            connect(url).stat("hdfs:///a")
    assert time.monotonic() - start_time < 5


def test_tokens_reach_neither_logs_nor_errors(start_proxy, unreachable_url, monkeypatch, caplog):
    token = "Secret-Token_0"
    monkeypatch.setattr(webhdfs, "read_task_token", lambda *_: token)
    monkeypatch.setattr(webhdfs, "RETRY_TIMEOUT_SECONDS", 0)
    with caplog.at_level(logging.DEBUG), pytest.raises(ClusterError) as raised:
        connect(start_proxy(standby=True).url, unreachable_url, auth="kerberos").stat("hdfs:///a")
    for text in (caplog.text, "".join(traceback.format_exception(raised.value))):
        assert "delegation=" in text
        assert token not in text


def test_http_proxy_variables_are_ignored(directory, unreachable_url, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, unreachable_url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    hdfs = HdfsFileSystem("", HdfsConnection.find())
    with hdfs.create(f"{directory}/a") as stream:
        stream.write(b"text")
    assert hdfs.read(f"{directory}/a", 0, 9) == b"text"
