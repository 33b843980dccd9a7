"""Summaries of a registry's stored versions, for `nbayes versions`."""

from datetime import datetime

import msgspec

from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.promotion_log import PromotionLogEntry
from nbayes.registry.version import ModelVersion


class VersionSummary(msgspec.Struct):
    """One row of `nbayes versions`. The optional fields are None for a corrupt version."""

    version: int
    current: bool
    status: str
    reasons: list[str]
    created: datetime | None = None
    files: int | None = None
    rows: int | None = None
    rejected: int | None = None
    classes: int | None = None
    accuracy: float | None = None
    live_accuracy: float | None = None  # of the previous version, on the rows that are new in this one


def list_version_summaries(registry: ModelRegistry) -> list[VersionSummary]:
    """Return a summary of each stored version, oldest first."""
    versions = registry.list_versions()
    last_entries = {entry.version: entry for entry in registry.promotion_log.read_entries()}
    served_numbers = registry.list_served_versions()
    return [
        _summarize_version(version, last_entries.get(version.number), served_numbers) for version in versions
    ]


def _summarize_version(
    version: ModelVersion, last_entry: PromotionLogEntry | None, served_numbers: list[int]
) -> VersionSummary:
    is_current = version.number in served_numbers[-1:]
    if corruption := version.find_corruption():
        return VersionSummary(version.number, is_current, status="damaged", reasons=[corruption])
    if last_entry is None:
        status = "never promoted"
    elif is_current:
        status = "current"
    elif last_entry.action == "refused":
        status = "refused"
    else:
        status = "replaced" if version.number in served_numbers else "rolled back"
    manifest = version.manifest
    return VersionSummary(
        version=version.number,
        current=is_current,
        status=status,
        reasons=last_entry.reasons if last_entry else [],
        created=manifest.created,
        files=len(version.inputs.files),
        rows=manifest.rows.used,
        rejected=manifest.rows.rejected,
        classes=len(manifest.class_counts),
        accuracy=manifest.metrics.accuracy if manifest.metrics else None,
        live_accuracy=manifest.live.metrics.accuracy if manifest.live else None,
    )
