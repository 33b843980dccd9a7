"""Finding WebHDFS in configurations that the single-node cluster doesn't have."""

import socket
import sys

import pytest

from nbayes import storage
from nbayes.errors import ClusterError, SettingError
from nbayes.storage.hdfs.connection import CONNECTION_VARIABLE, HdfsConnection
from nbayes.storage.hdfs.filesystem import HdfsFileSystem

HIGH_AVAILABILITY = {
    "fs.defaultFS": "hdfs://${service}",
    "service": "prod",
    "dfs.http.policy": "HTTPS_ONLY",
    "dfs.ha.namenodes.prod": "a, b",
    "dfs.namenode.rpc-address.prod.a": "a.test:8020",
    "dfs.namenode.rpc-address.prod.b": "b.test:8020",
    "dfs.namenode.https-address.prod.a": "${env.NO_SUCH_VARIABLE:-web.test}:1",
    "dfs.namenode.https-address.prod.b": "0.0.0.0:2",
}
ROUTERS = {
    "dfs.ha.namenodes.lake": "a,b",
    "dfs.namenode.rpc-address.lake.a": "a.test:6",
    "dfs.namenode.rpc-address.lake.b": "b.test:6",
    "dfs.federation.router.rpc-address": "0.0.0.0:6",
    "dfs.federation.router.http-address": "0.0.0.0:7",
}
VIEWFS = {
    "fs.defaultFS": "viewfs://all",
    "fs.viewfs.mounttable.all.link./data": "hdfs://one/lake",
    "fs.viewfs.mounttable.all.link./data/cold": "s3a://bucket/old/",
    "fs.viewfs.mounttable.all.linkFallback": "hdfs://two/",
}
SINGLE_NAMENODE = {"fs.defaultFS": "hdfs://a.test:8020", "dfs.namenode.http-address": "web.test:50070"}


@pytest.fixture(autouse=True)
def disable_dns(monkeypatch):
    """The host names are fictitious, so they must never be resolved."""
    monkeypatch.setattr(socket, "gethostbyname", str)
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"{host} was looked up"))
    monkeypatch.delenv(CONNECTION_VARIABLE, raising=False)


@pytest.fixture
def write_hadoop_config(tmp_path, monkeypatch):
    def write_hadoop_config(settings):
        properties = [
            f"<property><name>{name}</name><value>{value}</value></property>"
            for name, value in settings.items()
        ]
        (tmp_path / "core-site.xml").write_text(f"<configuration>{''.join(properties)}</configuration>")
        monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))

    return write_hadoop_config


@pytest.mark.parametrize(
    ("settings", "authority", "urls"),
    [
        (HIGH_AVAILABILITY, "", ("https://web.test:1", "https://b.test:2")),
        (HIGH_AVAILABILITY, "b.test:8020", ("https://b.test:2",)),
        (SINGLE_NAMENODE, "", ("http://web.test:50070",)),
        (SINGLE_NAMENODE, "other.test:8020", ("http://other.test:50070",)),
        (SINGLE_NAMENODE, "a.test:8888", ("http://a.test:50071",)),
        (ROUTERS, "lake", ("http://a.test:7", "http://b.test:7")),
        ({}, "other.test", ("http://other.test:9870",)),
    ],
)
def test_find_resolves_webhdfs_urls(write_hadoop_config, settings, authority, urls):
    write_hadoop_config(settings)
    assert HdfsConnection.find(authority).urls == urls


@pytest.mark.parametrize(
    ("settings", "override", "authority", "url"),
    [
        ({}, "urls=http://mine.test:1", "", "http://mine.test:1"),
        ({}, "urls=http://mine.test:1", "mine.test:8020", "http://mine.test:1"),
        ({}, "urls=http://mine.test:1", "other.test:8020", "http://other.test:9870"),
        ({}, "urls=http://mine.test:1&cluster=lake", "lake", "http://mine.test:1"),
        (HIGH_AVAILABILITY, "urls=http://mine.test:1", "prod", "https://web.test:1"),
        (HIGH_AVAILABILITY, "urls=https://b.test:2", "prod", "https://b.test:2"),
    ],
)
def test_override_applies_only_to_its_cluster(
    write_hadoop_config, monkeypatch, settings, override, authority, url
):
    write_hadoop_config(settings)
    monkeypatch.setenv(CONNECTION_VARIABLE, override)
    assert HdfsConnection.find(authority).urls[0] == url


def test_find_rejects_other_namenode_on_default_host(write_hadoop_config):
    write_hadoop_config(SINGLE_NAMENODE)
    with pytest.raises(ClusterError, match=r"cluster=a\.test:9000"):
        HdfsConnection.find("a.test:9000")


@pytest.mark.parametrize(
    ("path", "expected_path"),
    [
        ("hdfs:/a/b", "hdfs:///a/b"),
        ("viewfs://all/data/*.csv", "hdfs://one/lake/*.csv"),
        ("viewfs:/data/cold/a", "s3://bucket/old/a"),
        ("viewfs:///database", "hdfs://two/database"),
    ],
)
def test_make_absolute_resolves_hadoop_path_forms(write_hadoop_config, path, expected_path):
    write_hadoop_config(VIEWFS)
    assert storage.make_absolute(path) == expected_path


@pytest.mark.parametrize(
    ("path", "cause"), [("viewfs:///data", "spans several"), ("viewfs://x/a", "no link")]
)
def test_viewfs_path_without_single_target_is_rejected(write_hadoop_config, path, cause):
    write_hadoop_config(VIEWFS)
    with pytest.raises(SettingError, match=cause):
        storage.make_absolute(path)


def test_find_fails_without_default_cluster(write_hadoop_config):
    write_hadoop_config({"fs.defaultFS": "file:///"})
    with pytest.raises(ClusterError, match="HADOOP_CONF_DIR"):
        HdfsConnection.find()


def test_connection_round_trips_through_environment(monkeypatch):
    connection = HdfsConnection(("https://a.test:1", "https://b.test:2"), "张 三", "/my ca&.pem", "kerberos")
    encoded = connection.encode()
    monkeypatch.setenv(CONNECTION_VARIABLE, encoded)
    assert HdfsConnection.find() == connection
    assert " " not in encoded


@pytest.mark.parametrize("encoded", ["urls=http://me:hunter2@a.test", "urls=http://a.test&password=hunter2"])
def test_passwords_are_rejected_and_not_quoted(monkeypatch, encoded):
    monkeypatch.setenv(CONNECTION_VARIABLE, encoded)
    with pytest.raises(SettingError) as raised:
        HdfsConnection.find()
    assert "hunter2" not in str(raised.value)


def test_missing_kerberos_library_names_extra(write_hadoop_config, monkeypatch):
    write_hadoop_config({**SINGLE_NAMENODE, "hadoop.security.authentication": "kerberos"})
    monkeypatch.setitem(sys.modules, "requests_kerberos", None)
    with pytest.raises(ClusterError, match="kerberos extra"):
        HdfsFileSystem("", HdfsConnection.find()).stat("hdfs:///")
