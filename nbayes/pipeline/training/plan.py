"""Training's first stage: open the model registry, and choose the files, rows, columns and features."""

from datetime import UTC, datetime

import msgspec

from nbayes.config.settings import Settings
from nbayes.errors import ModelError
from nbayes.features.terms import FeatureSpec
from nbayes.messages import get_logger
from nbayes.pipeline.context import RunContext, cache_stage_result
from nbayes.pipeline.training.count_cache import CountCache, make_cache_key
from nbayes.pipeline.training.row_selection import plan_labelled_partitions, select_rows
from nbayes.readers.inference.preview import read_preview_rows
from nbayes.readers.inference.schema import infer_schema
from nbayes.readers.splits import Partition
from nbayes.registry.leases import clean_up_dead_runs, pin_version
from nbayes.registry.version import ModelVersion
from nbayes.schema.column_names import normalize_column_name
from nbayes.schema.definition import ColumnHistory, Schema
from nbayes.storage.base import ReadPermissions
from nbayes.tuning.feature_selection import choose_feature_spec
from nbayes.tuning.tuner import get_sample_size

log = get_logger(__name__)


class PlannedPartition(msgspec.Struct):
    partition: Partition
    row_statistics_key: str  # the cache key of its ClassPrior results
    count_key: str  # the cache key of its term counts


class TrainingPlan(msgspec.Struct):
    listed_at: datetime
    digest: str  # Equal digests give equal models.
    permissions: ReadPermissions
    spec: FeatureSpec
    existing_version: int | None  # a version that was trained on exactly these files and settings
    base_version: int | None  # the newest version, whose totals may be updated incrementally
    current_version: int | None  # the version that serves
    columns: ColumnHistory
    changes: list[str]  # descriptions of the changes to the columns
    row_keys: list[str]  # the cache keys of the RowKeys job's results
    refusal_reasons: list[str]  # from row selection, for the gate
    partitions: list[PlannedPartition] = []  # empty if the existing version is the current one


@cache_stage_result
def plan_training(context: RunContext) -> TrainingPlan:
    """Return the plan that every later training stage follows."""
    settings = context.settings
    listed_at = datetime.now(UTC)
    files = sorted(context.source.list_files(), key=lambda file: file.path)
    permissions = context.get_output_permissions(files, context.registry.path)
    cache = CountCache(context.registry.path)
    current, recent_versions = _open_registry(context, permissions)
    partitions, override_partitions = plan_labelled_partitions(context, files, current)
    schema, columns, changes = _resolve_schema(partitions, settings, current)
    selection = select_rows(context, partitions + override_partitions, schema, cache, permissions, current)
    selected = list(zip(selection.partitions, selection.checksums, strict=True))
    keys = [partition.key + checksum for partition, checksum in selected]
    digest = make_cache_key(permissions, keys, schema, settings.model_settings, settings.memory)

    existing = next((version for version in recent_versions if version.manifest.digest == digest), None)
    if existing:
        if corruption := existing.find_corruption(thorough=True):  # No later stage would read it and notice.
            raise ModelError(corruption)
        spec = existing.manifest.spec
    else:
        spec = choose_feature_spec(
            schema, settings, read_preview_rows(partitions, schema), context.source.matrix
        )
    plan = TrainingPlan(
        listed_at=listed_at,
        digest=digest,
        permissions=permissions,
        spec=spec,
        existing_version=existing.number if existing else None,
        base_version=recent_versions[-1].number if recent_versions else None,
        current_version=current.number if current else None,
        columns=columns,
        changes=changes,
        row_keys=selection.cache_keys,
        refusal_reasons=selection.refusal_reasons,
    )
    if existing and existing == current:
        return plan
    sample_size = get_sample_size(settings)
    plan.partitions = [
        PlannedPartition(
            partition,
            row_statistics_key=make_cache_key(permissions, partition.key, schema, sample_size, checksum),
            count_key=make_cache_key(permissions, partition.key, schema, spec, checksum),
        )
        for partition, checksum in selected
    ]
    if not existing:
        _log_uncached_file_count(plan.partitions, cache.list_keys())
    return plan


def _log_uncached_file_count(partitions: list[PlannedPartition], cached_keys: set[str]) -> None:
    file_count = sum(len(planned.partition.files) for planned in partitions)
    uncached_count = sum(
        len(planned.partition.files) for planned in partitions if planned.count_key not in cached_keys
    )
    if uncached_count < file_count:
        log.info("Counting %d of %d files.", uncached_count, file_count)


def _open_registry(
    context: RunContext, permissions: ReadPermissions
) -> tuple[ModelVersion | None, list[ModelVersion]]:
    """Create or repair the model registry. Return the current version and the intact recent ones."""
    registry = context.registry
    registry.initialize(permissions)
    clean_up_dead_runs(registry)  # first, since a killed run's files may be what fills the disk
    context.acquire_lease()
    if context.verify_checksums:
        CountCache(registry.path).delete_corrupt_entries()
    registry.roll_back_if_corrupt(thorough=context.verify_checksums)
    recent_versions = [
        version
        for version in registry.list_recent_versions()
        if not version.find_corruption(thorough=context.verify_checksums)
    ]
    for version in recent_versions:
        pin_version(context.work_directory, version.number)
    serving = registry.list_served_versions()[-1:]
    return next((version for version in recent_versions if version.number in serving), None), recent_versions


def _resolve_schema(
    partitions: list[Partition], settings: Settings, current: ModelVersion | None
) -> tuple[Schema, ColumnHistory, list[str]]:
    """Return the schema, its column history and the changes to it.

    The column types of `current` stay, unless the label column has changed, or the method has changed to or
    from "categorical", which forces one column type.
    """
    if current is None:
        return infer_schema(partitions, settings)
    manifest = current.manifest
    label = normalize_column_name(settings.label or "label")
    label_changed = label != normalize_column_name(manifest.spec.schema.label)
    if label_changed or (settings.method == "categorical") != (manifest.method == "categorical"):
        return infer_schema(partitions, settings)
    new_partitions = [
        partition for partition in partitions if not all(map(current.inputs.contains, partition.files))
    ]
    newest = max(partitions, key=lambda partition: partition.files[-1].modified)
    return infer_schema(
        partitions, settings, manifest.spec.schema, manifest.columns, new_partitions or [newest]
    )
