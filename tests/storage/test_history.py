"""Deleted files that a store retains: object versions in S3, and HDFS snapshots."""

import uuid

import boto3
import pytest
from botocore.exceptions import ClientError

import nbayes
from nbayes import storage
from nbayes.errors import ClusterError
from nbayes.storage import object_versions
from nbayes.storage.base import ObjectStoreCredentials
from nbayes.storage.hdfs import snapshots
from tests.s3_server import KEY, SECRET
from tests.support import generate_tickets, write_csv


@pytest.fixture
def client(s3, s3_environment, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    endpoint = s3_environment["AWS_ENDPOINT_URL"]
    return boto3.client(
        "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )


@pytest.fixture
def bucket(client):
    """A new bucket with versioning enabled."""
    name = uuid.uuid4().hex
    client.create_bucket(Bucket=name)
    client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    yield name
    listing = client.list_object_versions(Bucket=name)
    for version in listing.get("Versions", []) + listing.get("DeleteMarkers", []):
        client.delete_object(Bucket=name, Key=version["Key"], VersionId=version["VersionId"])
    client.delete_bucket(Bucket=name)


def read_all_versions(client, bucket):
    versions = []
    for version in client.list_object_versions(Bucket=bucket).get("Versions", []):
        if not version["Key"].endswith("/"):
            response = client.get_object(Bucket=bucket, Key=version["Key"], VersionId=version["VersionId"])
            versions.append((version["Key"], response["Body"].read()))
    return versions


def test_purge_deletes_object_versions_of_pruned_versions_and_work_files(tmp_path, client, bucket):
    model = f"s3://{bucket}/m"
    secret_row = {"id": "T-x", "body": "zorbulax", "channel": "a", "label": "c0"}
    for rows in ([secret_row, *generate_tickets(0)], generate_tickets(0)):
        nbayes.train(write_csv(tmp_path / "data.csv", rows), model, method="multinomial")
    storage.remove(f"{model}/versions/000001")
    assert any(b"zorbulax" in content for _, content in read_all_versions(client, bucket))

    assert nbayes.purge(model)["object_versions"] > 0
    assert [key for key, content in read_all_versions(client, bucket) if b"zorbulax" in content] == []
    assert "DeleteMarkers" not in client.list_object_versions(Bucket=bucket)
    assert [version["version"] for version in nbayes.list_versions(model)] == [2]
    assert nbayes.load(model).classes == [f"c{index}" for index in range(5)]


def test_erase_history_keeps_current_objects_and_other_prefixes(client, bucket, s3_environment, monkeypatch):
    for key in ("m/kept", "m/deleted", "m2/other"):
        for content in (b"old", b"new"):
            client.put_object(Bucket=bucket, Key=key, Body=content)
    client.delete_object(Bucket=bucket, Key="m/deleted")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(ClusterError, match="Old object versions may remain"):
        storage.erase_history(f"s3://{bucket}/m")
    with storage.use_connections(
        None, ObjectStoreCredentials(KEY, SECRET, None, "us-east-1", s3_environment["AWS_ENDPOINT_URL"])
    ):
        assert storage.erase_history(f"s3://{bucket}/m") == 4
    expected = [("m/kept", b"new"), ("m2/other", b"new"), ("m2/other", b"old")]
    assert sorted(read_all_versions(client, bucket)) == expected


def test_retained_version_fails_and_keeps_its_delete_marker(client, bucket, monkeypatch):
    client.put_object(Bucket=bucket, Key="m/locked", Body=b"old")
    client.delete_object(Bucket=bucket, Key="m/locked")
    delete_versions = object_versions._delete_versions

    def delete_only_markers(client, bucket, versions):
        delete_versions(client, bucket, [version for version in versions if version.is_delete_marker])

    monkeypatch.setattr(object_versions, "_delete_versions", delete_only_markers)
    with pytest.raises(ClusterError, match="2 old object versions and delete markers remain"):
        storage.erase_history(f"s3://{bucket}/m")
    assert not storage.exists(f"s3://{bucket}/m/locked")


def test_denied_listing_fails_only_in_a_versioned_bucket(s3, client, bucket, monkeypatch):
    def deny_listing(_operation):
        raise ClientError({"Error": {"Code": "AccessDenied"}}, "ListObjectVersions")

    assert storage.erase_history(s3) == 0
    monkeypatch.setattr(object_versions, "_create_client", lambda _keys: client)
    with monkeypatch.context() as patch:
        patch.setattr(client, "get_paginator", deny_listing)
        assert storage.erase_history(s3) == 0
        with pytest.raises(ClusterError, match=r"AccessDenied.*s3:ListBucketVersions"):
            storage.erase_history(f"s3://{bucket}/m")


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_other_object_stores_are_never_reported_erased(scheme):
    with pytest.raises(ClusterError, match="versioning or soft delete"):
        storage.erase_history(f"{scheme}://bucket/m")  # raises before any client exists


def test_snapshot_with_deleted_file_is_named(tmp_path, monkeypatch):
    class FakeCluster:
        def is_snapshottable(self, path):
            return path == str(tmp_path)

    monkeypatch.setattr(snapshots, "get_cluster", lambda _path: FakeCluster())
    live_file = write_csv(tmp_path / "m" / "versions" / "2", generate_tickets(0, 1))
    for name in ("before", "after"):
        directory = tmp_path / ".snapshot" / name / "m" / "versions"
        directory.mkdir(parents=True)
        (directory / "2").symlink_to(live_file)
    snapshots.validate_no_snapshot_retains(str(tmp_path / "m"))
    write_csv(tmp_path / ".snapshot" / "before" / "m" / "versions" / "1", generate_tickets(1, 1))
    with pytest.raises(ClusterError, match=r"snapshots \S+/before\. "):
        snapshots.validate_no_snapshot_retains(str(tmp_path / "m"))
