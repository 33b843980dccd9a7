"""Permanent deletion in S3, where deleting an object of a versioned bucket only adds a delete marker.

obstore has no API for object versions, so this module uses boto3.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from nbayes.errors import ClusterError
from nbayes.storage.base import ObjectStoreCredentials

DELETE_BATCH_SIZE = 1000  # the limit of S3's DeleteObjects
REQUIRED_PERMISSIONS = "s3:ListBucketVersions and s3:DeleteObjectVersion"


class ObjectVersion(NamedTuple):
    key: str
    version_id: str
    is_delete_marker: bool


def delete_noncurrent_versions(path: str, credentials: ObjectStoreCredentials | None) -> int:
    """Delete the noncurrent versions and delete markers at or below `path`, and return how many there were.

    Raises ClusterError unless a new listing shows that none remains.
    """
    bucket, _, prefix = path.removeprefix("s3://").partition("/")
    try:
        client = _create_client(credentials or ObjectStoreCredentials())
        versions = _list_noncurrent_versions(client, bucket, prefix.strip("/"))
        version_count = len(versions)
        # Deleting a marker restores the version before it, so markers go only after all those versions.
        for deletes_markers in (False, True):
            if selected := [version for version in versions if version.is_delete_marker == deletes_markers]:
                _delete_versions(client, bucket, selected)
                versions = _list_noncurrent_versions(client, bucket, prefix.strip("/"))
            if any(not version.is_delete_marker for version in versions):
                break
    except (BotoCoreError, ClientError) as error:
        # The full message of a ClientError can quote the request.
        cause = error.response["Error"].get("Code") if isinstance(error, ClientError) else error
        raise ClusterError(
            f"Old object versions may remain in {path}: listing or deleting them failed ({cause}). "
            f"The keys need {REQUIRED_PERMISSIONS}."
        ) from None
    if versions:
        raise ClusterError(
            f"{len(versions):,} old object versions and delete markers remain in {path}: the bucket did not "
            f"delete them. The keys need {REQUIRED_PERMISSIONS}, and Object Lock must not retain them."
        )
    return version_count


def _create_client(credentials: ObjectStoreCredentials) -> Any:
    """Return a client for the same endpoint as obstore's. boto3 ignores AWS_ENDPOINT and AWS_REGION."""
    return boto3.Session().client(
        "s3",
        region_name=credentials.region or os.environ.get("AWS_REGION"),
        endpoint_url=credentials.endpoint
        or os.environ.get("AWS_ENDPOINT_URL")
        or os.environ.get("AWS_ENDPOINT"),
        aws_access_key_id=credentials.access_key_id,
        aws_secret_access_key=credentials.secret_access_key,
        aws_session_token=credentials.session_token,
        config=Config(retries={"mode": "standard"}),
    )


def _list_noncurrent_versions(client: Any, bucket: str, prefix: str) -> list[ObjectVersion]:
    """Return the noncurrent versions and all delete markers of the key `prefix` and the keys below it."""
    versions = []
    try:
        for page in client.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=prefix):
            for entry in page.get("Versions", ()):
                if not entry["IsLatest"]:
                    versions.append(ObjectVersion(entry["Key"], entry["VersionId"], False))
            for entry in page.get("DeleteMarkers", ()):
                versions.append(ObjectVersion(entry["Key"], entry["VersionId"], True))
    except ClientError:
        with suppress(ClientError):
            if "Status" not in client.get_bucket_versioning(Bucket=bucket):  # Versioning was never enabled.
                return []
        raise
    return [version for version in versions if f"{version.key}/".startswith(f"{prefix}/")]


def _delete_versions(client: Any, bucket: str, versions: Sequence[ObjectVersion]) -> None:
    for start in range(0, len(versions), DELETE_BATCH_SIZE):
        batch = versions[start : start + DELETE_BATCH_SIZE]
        objects = [{"Key": version.key, "VersionId": version.version_id} for version in batch]
        client.delete_objects(Bucket=bucket, Delete={"Objects": objects, "Quiet": True})
