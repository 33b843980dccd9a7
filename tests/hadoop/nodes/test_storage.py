"""HDFS as large installations have it: behind gateways, with Observers and zones, and with nodes that die."""

import subprocess

import pytest

from nbayes import storage
from nbayes.storage.hdfs.connection import HdfsConnection
from nbayes.storage.hdfs.filesystem import HdfsFileSystem
from tests.storage.contract import CONTENT, FileSystemContract


def run_command(*command):
    subprocess.run(command, check=True, timeout=120)


class TestHttpFs(FileSystemContract):
    @pytest.fixture(autouse=True)
    def gateway(self):
        with storage.use_connections(HdfsConnection(("http://127.0.0.1:14000",))):
            yield


class TestRouter(FileSystemContract):
    @pytest.fixture
    def directory(self, directory):
        return directory.replace("hdfs://", "hdfs://127.0.0.1:8888")


def test_observer_listed_first_is_neither_written_nor_read(run_cluster_command, directory, write_file):
    run_command("hdfs", "haadmin", "-transitionToObserver", "second")
    connection = HdfsConnection(("http://localhost:12870", "http://localhost:11870"))
    with HdfsFileSystem("", connection).create(f"{directory}/a") as file:
        file.write(b"new")
    assert (
        HdfsFileSystem("", connection).read(f"{directory}/a", 0, 9) == b"new"
    )  # The Observer is still stale.


def test_dead_datanode_is_excluded(run_cluster_command, directory, write_file):
    """The NameNode prefers the client's own machine, which is the first."""
    writer = HdfsFileSystem("", HdfsConnection.find())
    reader = HdfsFileSystem("", HdfsConnection.find())
    with reader.open(write_file(f"{directory}/a", CONTENT * 20)) as stream:
        head = stream.read(10)
        run_cluster_command("lose", 1)
        assert head + stream.read() == CONTENT * 20
    with writer.create(f"{directory}/b") as file:
        file.write(CONTENT)
    assert writer.read(f"{directory}/b", 0, len(CONTENT)) == CONTENT


def test_files_move_into_and_out_of_an_encryption_zone(directory, write_file):
    zone = f"{directory}/zone"
    storage.make_private_directory(zone)
    run_command(
        "hdfs", "crypto", "-createZone", "-keyName", "zone-key", "-path", zone.removeprefix("hdfs://")
    )
    storage.move_into(zone, {"b": write_file(f"{directory}/a", CONTENT)}, storage.EVERYONE, durable=True)
    raw = zone.replace("hdfs://", "hdfs:///.reserved/raw")
    assert storage.read(f"{raw}/b", 0, 99) != CONTENT[:99]
    storage.move_into(directory, {"c": f"{zone}/b"}, storage.EVERYONE, durable=True)
    assert storage.read(f"{directory}/c", 0, len(CONTENT)) == CONTENT
    assert not storage.exists(f"{directory}/a")
    assert not storage.exists(f"{zone}/b")
