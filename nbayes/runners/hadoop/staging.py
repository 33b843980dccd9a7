"""A run's private staging directory on HDFS, ~/.nbayes/RUN: copies of local files, and job directories."""

import re
import threading
import time
import uuid
from contextlib import suppress

import msgspec

from nbayes import storage
from nbayes.errors import ClusterError, ModelError
from nbayes.readers.file_access import validate_unchanged
from nbayes.readers.splits import InputFile, Split, compute_digest
from nbayes.registry.leases import LEASE_SECONDS, LEASE_SUFFIX, Lease, get_machine_id
from nbayes.runners.hadoop.client import kill_job
from nbayes.runtime.parallel import map_concurrently
from nbayes.storage.hdfs.filesystem import get_cluster, get_default_cluster

ARCHIVE_EXTENSIONS = (".tar.gz", ".tgz")
OWNER_FILE = "owner.json"
MAX_CONCURRENT_UPLOADS = 8


class StagingOwner(msgspec.Struct, rename={"work_directory": "work", "machine_id": "machine"}):
    """The run that owns a staging directory, by which a later run detects that it is abandoned."""

    work_directory: str
    machine_id: str


class Staging:
    """Makes files readable by the tasks of the run that owns `work_directory`."""

    def __init__(self, work_directory: str) -> None:
        self.hdfs = (
            get_cluster(work_directory) if work_directory.startswith(storage.HDFS) else get_default_cluster()
        )
        self.directory = f"{self.hdfs.get_home_directory()}/.nbayes/{storage.get_name(work_directory)}"
        # Beside the model, results are moved into it by a rename, even in an encryption zone.
        self.scratch_directory = (
            f"{self.directory if storage.is_local(work_directory) else work_directory}/scratch"
        )
        self._work_directory = work_directory
        self._is_prepared = False
        self._copy_paths: set[str] = set()
        self._lock = threading.Lock()  # Concurrent jobs stage the same files.

    def _prepare_directory(self) -> None:
        with self._lock:
            if self._is_prepared:
                return
            for directory in (storage.get_parent(self.directory), self.scratch_directory):
                storage.make_private_directory(directory)
            with suppress(FileExistsError):
                storage.write_json(
                    f"{self.directory}/{OWNER_FILE}",
                    StagingOwner(self._work_directory, get_machine_id()),
                    overwrite=False,
                )
            self._remove_abandoned_runs()
            self._copy_paths = {copy.path for copy in storage.list_directory(f"{self.directory}/copies")}
            self._is_prepared = True

    def create_job_directory(self, job_name: str) -> str:
        """Return a new job directory, after killing any earlier attempt with the same `job_name`."""
        self._prepare_directory()
        for job in storage.list_directory(f"{self.directory}/jobs"):
            if storage.get_name(job.path).startswith(f"{job_name}-"):
                kill_job(job.path)
        return f"{self.directory}/jobs/{job_name}-{uuid.uuid4().hex}"

    def stage_file(self, path: str) -> str:
        return path if self._is_readable_by_tasks(path) else self._stage_copy(path)

    def stage_for_distributed_cache(self, path: str) -> str:
        """Like `stage_file`, for -files and -archives, whose paths can't contain a space or a comma."""
        return (
            path
            if self._is_readable_by_tasks(path) and re.fullmatch(r"hdfs:[\w:/.+-]+", path, re.ASCII)
            else self._stage_copy(path)
        )

    def stage_split(self, split: Split) -> Split:
        copies = self._stage_files(
            [file for file in split.files if not self._is_readable_by_tasks(file.path)]
        )
        files = tuple(copies.get(file, file) for file in split.files)
        return msgspec.structs.replace(
            split, files=files, selection=split.selection and self.stage_file(split.selection)
        )

    def clean_up(self) -> None:
        _remove_run_directory(self.directory)
        self._is_prepared = False

    def _stage_copy(self, path: str) -> str:
        if (info := storage.stat(path)) is None:
            raise ModelError(f"{path} is missing.")
        file = InputFile(path, path, "", info.size, info.modified, info.change_token, info.permissions)
        return self._stage_files([file])[file].path

    def _is_readable_by_tasks(self, path: str) -> bool:
        """Return whether `path` is in an object store or on this run's cluster."""
        return storage.is_object_store(path) or (
            not storage.is_local(path)
            and get_cluster(path).connection.addresses == self.hdfs.connection.addresses
        )

    def _stage_files(self, files: list[InputFile]) -> dict[InputFile, InputFile]:
        self._prepare_directory()
        copies = {file: self._describe_copy(file) for file in files}
        with self._lock:
            if missing := [file for file, copy in copies.items() if copy.path not in self._copy_paths]:
                map_concurrently(self._upload_file, missing, MAX_CONCURRENT_UPLOADS)
        return copies

    def _describe_copy(self, file: InputFile) -> InputFile:
        extension = ".tar.gz" if file.path.endswith(ARCHIVE_EXTENSIONS) else ""  # YARN unpacks by extension.
        path = f"{self.directory}/copies/{compute_digest(file.path, file.change_token)}{extension}"
        return msgspec.structs.replace(file, path=path, change_token=None)

    def _upload_file(self, file: InputFile) -> None:
        copy = self._describe_copy(file).path
        validate_unchanged(file)
        with suppress(FileExistsError), storage.open(file.path) as content:
            # Checked before the copy appears, since another process may use it from then on.
            self.hdfs.upload(content, copy, overwrite=False, before_commit=lambda: validate_unchanged(file))
        self._copy_paths.add(copy)

    def _remove_abandoned_runs(self) -> None:
        """Kill the jobs and delete the staging directories of dead runs."""
        for run in storage.list_directory(storage.get_parent(self.directory)):
            with suppress(FileNotFoundError):  # The run is starting or cleaning up.
                if run.path != self.directory and _is_abandoned(run.path):
                    _remove_run_directory(run.path)


def _remove_run_directory(directory: str) -> None:
    for job in storage.list_directory(f"{directory}/jobs"):
        kill_job(job.path)
    storage.remove(directory)


def _is_abandoned(directory: str) -> bool:
    last_modified = max((child.modified for child in storage.list_directory(directory)), default=time.time())
    if time.time() - last_modified > LEASE_SECONDS:
        return True
    owner = storage.read_json(f"{directory}/{OWNER_FILE}", StagingOwner)
    if owner.machine_id != get_machine_id():
        return False
    try:
        return storage.read_json(owner.work_directory + LEASE_SUFFIX, Lease).has_ended
    except FileNotFoundError:
        return True
    except (OSError, ClusterError, ModelError):
        return False
