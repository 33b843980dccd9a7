"""Redacting the data of purged versions from the records that outlive those versions.

Messages quote cells and the names of files and classes, and metrics are stored by class name.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from nbayes import storage
from nbayes.errors import ModelError
from nbayes.messages import format_name_list
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.promotion_log import PromotionLogEntry
from nbayes.registry.run_records import delete_run_record, overwrite_run_record, read_run_records
from nbayes.registry.version import MANIFEST_FILE, ModelVersion

REDACTED = "the details were erased by purge"


def redact_records(registry: ModelRegistry, retained_versions: Sequence[ModelVersion]) -> None:
    """Redact the promotion log, run records and retained manifests, before other versions are deleted."""
    retained_numbers = {version.number for version in retained_versions}
    retained_labels = {label for version in retained_versions for label in version.manifest.class_counts}
    removed_labels = _collect_labels(registry) - retained_labels
    for version in retained_versions:
        _redact_manifest(version, removed_labels)
    registry.promotion_log.rewrite_entries(
        lambda entry: _redact_entry(entry, retained_numbers, retained_labels)
    )
    _redact_run_records(registry, retained_numbers, retained_labels)


def _redact_run_records(
    registry: ModelRegistry, retained_numbers: set[int], retained_labels: set[str]
) -> None:
    """The promotion log must be redacted already: a refusal keeps its reasons only if the log has them."""
    delete_run_record(registry, "suspects")
    valid_reasons = {reason for entry in registry.promotion_log.read_entries() for reason in entry.reasons}
    for run_type, record in read_run_records(registry).items():
        has_stale_reasons = record.status == "refused" and not valid_reasons.issuperset(record.reasons)
        redacted = replace(
            record,
            error=record.error and f"{REDACTED.capitalize()}.",
            reasons=[REDACTED] if has_stale_reasons else record.reasons,
            drift=[REDACTED] if record.drift and record.version not in retained_numbers else record.drift,
            top_classes={
                label: count for label, count in record.top_classes.items() if label in retained_labels
            },
        )
        if redacted != record:
            overwrite_run_record(registry, run_type, redacted)


def _collect_labels(registry: ModelRegistry) -> set[str]:
    """Return the labels in the promotion log and in the stored versions."""
    labels = {
        label
        for entry in registry.promotion_log.read_entries()
        if entry.gate_metrics
        for label in entry.gate_metrics.classes
    }
    for version in registry.list_versions():
        with suppress(ModelError):
            labels.update(version.manifest.class_counts)
    return labels


def _redact_manifest(version: ModelVersion, removed_labels: Collection[str]) -> None:
    """A manifest describes its predecessor's classes in `changes` and `live`."""
    manifest = version.manifest
    quoted_labels = [
        quoted for label in removed_labels for quoted in (repr(label), format_name_list([label]))
    ]
    changes = [change for change in manifest.changes if not any(label in change for label in quoted_labels)]
    live = manifest.live
    if live and any(metrics.label in removed_labels for metrics in live.metrics.classes):
        live = None
    if (changes, live) != (manifest.changes, manifest.live):
        redacted = replace(manifest, changes=changes, live=live)
        storage.write_json(f"{version.directory}/{MANIFEST_FILE}", redacted, durable=True)


def _redact_entry(
    entry: PromotionLogEntry, retained_numbers: set[int], retained_labels: Collection[str]
) -> PromotionLogEntry:
    """A refusal's reasons describe both the refused version and the one that was serving."""
    if entry.action == "refused" and not retained_numbers >= {entry.version, entry.current or entry.version}:
        entry = replace(entry, reasons=[REDACTED])
    if entry.gate_metrics:
        classes = {
            label: counts for label, counts in entry.gate_metrics.classes.items() if label in retained_labels
        }
        entry = replace(entry, gate_metrics=replace(entry.gate_metrics, classes=classes))
    return entry
