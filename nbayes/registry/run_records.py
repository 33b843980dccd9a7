"""The outcome of a model's last run of each type. The promotion log omits failed and unchanged runs."""

from datetime import datetime
from typing import Literal, get_args

import msgspec

from nbayes import storage
from nbayes.errors import ModelError
from nbayes.registry.model_registry import ModelRegistry
from nbayes.storage import ReadPermissions

RunType = Literal["train", "predict", "suspects"]


class LabelIssue(msgspec.Struct):
    """A training row whose label is probably wrong, with the terms that contribute most to that."""

    id: str
    given_label: str
    likelier_label: str
    margin: float
    terms: list[str]


class RunRecord(
    msgspec.Struct,
    omit_defaults=True,
    rename={"run_type": "purpose", "top_classes": "commonest", "top_label_issues": "strongest"},
):
    """One run's outcome. `status` is "started", "failed", "done", or that of a `TrainingResult`."""

    run_type: RunType
    model: str
    time: datetime
    status: str
    version: int | None = None
    error: str = ""
    # For training:
    reasons: list[str] = []
    accuracy: float | None = None
    patterns: list[str] | None = None  # the data's absolute paths and globs; empty for a frame
    # For prediction and label issues:
    output: str | None = None
    rows: int = 0
    rejected: int = 0
    drift: list[str] = []
    top_classes: dict[str, int] = {}
    suspects: int = 0
    top_label_issues: list[LabelIssue] = []


RunRecords = dict[RunType, RunRecord]


def read_run_records(registry: ModelRegistry) -> RunRecords:
    """Return the last record of each run type. An unreadable one may hide a failure, so it counts as one."""
    records: RunRecords = {}
    for run_type in get_args(RunType):
        if info := storage.stat(path := _get_record_path(registry, run_type)):
            try:
                records[run_type] = storage.read_json(path, RunRecord)
            except (ModelError, OSError):
                records[run_type] = RunRecord(
                    run_type=run_type,
                    model=registry.path,
                    time=datetime.fromtimestamp(info.modified).astimezone(),
                    status="failed",
                    error=f"{path} can't be read.",
                )
    return records


def write_run_record(record: RunRecord, permissions: ReadPermissions) -> None:
    path = _get_record_path(ModelRegistry(record.model), record.run_type)
    if (info := storage.stat(path)) and info.permissions != permissions:
        storage.remove(path)  # A file that is replaced keeps its permissions.
    storage.write_json(path, record, permissions=permissions)


def overwrite_run_record(registry: ModelRegistry, run_type: RunType, record: RunRecord) -> None:
    """Replace the stored record of `run_type`, keeping the file's permissions."""
    storage.write_json(_get_record_path(registry, run_type), record)


def get_run_record_permissions(registry: ModelRegistry, destination: str) -> ReadPermissions:
    """Return the read permissions for a file at `destination` that is derived from all the run records."""
    files = filter(
        None, (storage.stat(_get_record_path(registry, run_type)) for run_type in get_args(RunType))
    )
    return storage.get_effective_permissions({file.path: file.permissions for file in files}, destination)


def delete_run_record(registry: ModelRegistry, run_type: RunType) -> None:
    storage.remove(_get_record_path(registry, run_type))


def _get_record_path(registry: ModelRegistry, run_type: RunType) -> str:
    return f"{registry.path}/last-runs/{run_type}.json"
