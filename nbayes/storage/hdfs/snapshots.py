"""Finding the HDFS snapshots that retain deleted files. Only a snapshot's owner can delete it."""

from nbayes.errors import ClusterError
from nbayes.storage.hdfs.filesystem import get_cluster
from nbayes.storage.operations import list_directory, stat
from nbayes.storage.paths import get_name, iter_ancestors


def validate_no_snapshot_retains(path: str) -> None:
    """Raise ClusterError if a snapshot has a file at or below `path` that was since deleted or replaced."""
    snapshots = [
        snapshot.path
        for directory in iter_ancestors(path)
        if get_cluster(directory).is_snapshottable(directory)
        for snapshot in list_directory(f"{directory.rstrip('/')}/.snapshot")
        if _has_deleted_files(snapshot.path + path.removeprefix(directory.rstrip("/")), path)
    ]
    if snapshots:
        raise ClusterError(
            f"Deleted files of {path} remain in the HDFS snapshots {', '.join(snapshots)}. "
            "Delete those with hdfs dfs -deleteSnapshot."
        )


def _has_deleted_files(snapshot_path: str, live_path: str) -> bool:
    snapshot_info = stat(snapshot_path)
    if snapshot_info is None:
        return False
    if snapshot_info.is_directory:
        return any(
            _has_deleted_files(child.path, f"{live_path}/{get_name(child.path)}")
            for child in list_directory(snapshot_path)
        )
    live_info = stat(live_path)
    return live_info is None or live_info.change_token != snapshot_info.change_token
