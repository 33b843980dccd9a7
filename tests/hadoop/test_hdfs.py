"""HdfsFileSystem on a healthy cluster."""

import dataclasses
import subprocess

import pytest

from nbayes import storage
from nbayes.errors import ClusterError
from nbayes.storage.hdfs.connection import HdfsConnection
from nbayes.storage.hdfs.filesystem import HdfsFileSystem
from tests.storage.contract import CONTENT, FileSystemContract


class TestHdfs(FileSystemContract):
    """`directory` is on the cluster."""


def test_connection_is_found_from_hadoop_on_path(monkeypatch):
    monkeypatch.delenv("HADOOP_CONF_DIR")
    monkeypatch.delenv("HADOOP_HOME")
    assert HdfsConnection.find().urls == ("http://localhost:9870",)


def test_colon_in_path_is_rejected(directory, write_file):
    with pytest.raises(ClusterError, match="12:30"):
        write_file(f"{directory}/12:30", b"")


def test_paths_keep_their_authority(directory, write_file):
    write_file(f"{directory}/a", b"abc")
    qualified_path = directory.replace("hdfs://", "hdfs://localhost:8020")
    (child,) = storage.list_directory(qualified_path)
    assert child[:3] == (f"{qualified_path}/a", False, 3)
    assert storage.get_identity(qualified_path) == storage.get_identity(directory)


def test_stream_fails_if_file_is_replaced(hdfs, directory, write_file):
    with hdfs.open(write_file(f"{directory}/a", CONTENT)) as stream:
        stream.read(1)
        write_file(f"{directory}/a", CONTENT[::-1])
        stream.seek(2_000_000)
        with pytest.raises(ClusterError, match="replaced"):
            stream.read(1)


def test_forbidden_file_raises_permission_error(hdfs, directory, write_file):
    path = write_file(f"{directory}/a", b"private")
    subprocess.run(["hadoop", "fs", "-chmod", "700", directory], check=True)
    other_user = HdfsFileSystem("", dataclasses.replace(hdfs.connection, user="other"))
    for operation in (
        other_user.stat,
        other_user.open,
        other_user.remove,
        lambda file_path: other_user.read(file_path, 0, 1),
    ):
        with pytest.raises(PermissionError) as raised:
            operation(path)
        assert raised.value.filename == path
    with pytest.raises(PermissionError), other_user.create(path):
        pass
