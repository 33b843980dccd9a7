"""Erasing the copies of deleted files that a store retains: S3 object versions and HDFS snapshots."""

from nbayes.errors import ClusterError
from nbayes.storage.connections import current_credentials
from nbayes.storage.paths import HDFS, get_root, is_object_store


def erase_history(path: str) -> int:
    """Permanently delete what the store retains of the deleted and replaced files at or below `path`.

    Returns the number of object versions deleted. Raises ClusterError if any copy remains, or may remain.
    """
    if path.startswith("s3://"):
        from nbayes.storage.object_versions import delete_noncurrent_versions

        return delete_noncurrent_versions(path, current_credentials.get())
    if is_object_store(path):
        raise ClusterError(
            f"{get_root(path)} may retain deleted objects through versioning or soft delete, and nbayes can "
            "list those only in S3. Check for them, and delete them, with the provider's tools."
        )
    if path.startswith(HDFS):
        from nbayes.storage.hdfs.snapshots import validate_no_snapshot_retains

        validate_no_snapshot_retains(path)
    return 0
