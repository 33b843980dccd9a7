"""Erasing every trace of deleted rows from the files that nbayes keeps for a model."""

import msgspec

from nbayes import storage
from nbayes.errors import ClusterError, ModelError
from nbayes.messages import get_logger
from nbayes.pipeline.source_state import SourceState, restore_training_source
from nbayes.pipeline.training.count_cache import CountCache
from nbayes.readers.data_source import DataSource
from nbayes.registry.leases import clean_up_dead_runs
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.redaction import redact_records
from nbayes.registry.run_records import read_run_records
from nbayes.registry.version import ModelVersion
from nbayes.storage.reserved_names import AD_HOC_SUFFIX, MODEL_ENTRIES, REJECTED_SUFFIX

log = get_logger(__name__)


class PurgeResult(msgspec.Struct, rename={"ad_hoc_runs": "trials"}):
    """What was deleted, and in `warnings`, what is outside the model and so remains the user's to check."""

    versions: list[int]
    cached_files: int
    ad_hoc_runs: list[str]
    object_versions: int
    warnings: list[str]


def purge(registry: ModelRegistry) -> PurgeResult:
    """Delete whatever may hold a row that is no longer in the data, or raise. This is idempotent."""
    current = registry.get_version()
    state = SourceState(restore_training_source(registry, current))
    _validate_serving_version(current, state)
    ad_hoc_paths = [child.path for child in storage.list_directory(registry.path + AD_HOC_SUFFIX)]
    for checked_registry in (registry, *(ModelRegistry(f"{path}/model") for path in ad_hoc_paths)):
        if checked_registry.exists():
            _clear_work_directory(checked_registry)
    warnings = _collect_warnings(registry, current, state.source)

    versions = registry.list_versions()
    stale_versions = [version for version in versions if _may_hold_removed_rows(version, current, state)]
    redact_records(registry, [version for version in versions if version not in stale_versions])
    for version in stale_versions:
        version.delete()
    cached_file_count = CountCache(registry.path).prune(set(current.inputs.cache_keys))
    # A failed training's list of rejected rows quotes cells, and is written through any symbolic link.
    rejected_path = storage.resolve_links(registry.path + REJECTED_SUFFIX)
    if (info := storage.stat(rejected_path)) and info.size and not info.is_directory:
        storage.remove(rejected_path)
    for path in (*ad_hoc_paths, *_list_temporary_files(registry)):
        storage.remove(path)

    for warning in warnings:
        log.warning("%s", warning)
    return PurgeResult(
        versions=[version.number for version in stale_versions],
        cached_files=cached_file_count,
        ad_hoc_runs=ad_hoc_paths,
        object_versions=_erase_history(registry, rejected_path),
        warnings=warnings,
    )


def _validate_serving_version(current: ModelVersion, state: SourceState) -> None:
    if file := state.find_removed_file(current):
        problem = f"was trained on {file.name}, which has changed or is no longer in the training data"
        if not state.source.patterns:
            problem = "wasn't trained on the frame that was last passed to training"
    elif file := state.find_superseding_file(current):
        problem = f"wasn't trained on {file.name}, which may supersede or relabel its rows"
    else:
        return
    raise ModelError(
        f"Version {current.number} serves, and {problem}. Train again, and promote the new version if it is "
        "refused, so that a version without those rows serves. Then purge."
    )


def _clear_work_directory(registry: ModelRegistry) -> None:
    """Delete the work directories of terminated runs, and raise if any other remains."""
    if clean_up_dead_runs(registry).run_count:
        raise ModelError(
            f"{registry.path} is in use by a run, whose working files hold rows too. Try again later."
        )
    for child in storage.list_directory(f"{registry.path}/work"):
        # A versioned bucket can list a prefix under which every object is deleted.
        if child.is_directory and storage.exists(child.path):
            raise ModelError(
                f"{child.path} may hold rows, and couldn't be deleted. Purge as the user who owns it."
            )


def _may_hold_removed_rows(version: ModelVersion, current: ModelVersion, state: SourceState) -> bool:
    if version.number == current.number:
        return False
    if version.find_corruption() or state.find_removed_file(version):
        return True
    # Which rows were superseded, relabelled or too old is not stored, so any other version may have them.
    row_counts = current.manifest.rows
    if row_counts.superseded or row_counts.label_overrides or row_counts.too_old:
        return True
    current_identities = {file.content_identity for file in current.inputs.files}
    return version.number < current.number and any(
        file.content_identity not in current_identities for file in version.inputs.files
    )


def _list_temporary_files(registry: ModelRegistry) -> list[str]:
    """Return the paths of the partly written records that killed processes have left."""
    return [
        child.path
        for directory in ("journal", "last-runs")
        for child in storage.list_directory(f"{registry.path}/{directory}")
        if child.path.endswith(".tmp")
    ]


def _erase_history(registry: ModelRegistry, rejected_path: str) -> int:
    """Erase the history that the file system keeps of deleted files. Returns the object versions deleted."""
    # The model's directory may also hold the user's files, whose history must stay.
    entry_paths = [f"{registry.path}/{name}" for name in MODEL_ENTRIES]
    try:
        return sum(map(storage.erase_history, [*entry_paths, rejected_path, registry.path + AD_HOC_SUFFIX]))
    except ClusterError as error:
        raise ClusterError(
            f"The purge of {registry.path} is incomplete, although its files were deleted. {error}"
        ) from None


def _collect_warnings(registry: ModelRegistry, current: ModelVersion, source: DataSource) -> list[str]:
    warnings = [
        f"{record.output} is an output that may quote erased rows. purge doesn't change outputs."
        for record in read_run_records(registry).values()
        if record.output
    ]
    if not source.patterns:
        warnings.append(
            f"Version {current.number} serves, and holds every row of the frame that it was trained on at "
            f"{current.manifest.created:%Y-%m-%d %H:%M} UTC. purge can't read that frame. If it had a row to "
            "erase, train without that row and purge again."
        )
    return warnings
