"""Training's last stage: the promotion gate, which decides whether the new version serves."""

import shlex
from typing import Literal

import msgspec

from nbayes import storage
from nbayes.messages import format_setting, get_logger
from nbayes.monitoring import gate
from nbayes.monitoring.prequential import PrequentialEvaluation
from nbayes.pipeline.context import RunContext, cache_stage_result
from nbayes.pipeline.training.count import ClassCounts
from nbayes.pipeline.training.plan import TrainingPlan
from nbayes.readers.rejections import describe_skipped_lines
from nbayes.registry.promotion_log import PromotionLogEntry
from nbayes.registry.version import REJECTED_FILE, ModelVersion
from nbayes.storage.base import EVERYONE

log = get_logger(__name__)


class TrainingResult(msgspec.Struct):
    """The result of training: the `version` that it built or found, and the `current` one, which serves."""

    status: Literal["promoted", "unchanged", "superseded", "refused"]
    version: int
    current: int | None
    reasons: list[str] = []


@cache_stage_result
def apply_promotion_gate(
    context: RunContext,
    plan: TrainingPlan,
    class_counts: ClassCounts | None,
    evaluation: PrequentialEvaluation,
    version_number: int,
) -> TrainingResult:
    """Promote or refuse a version. If another run appends to the promotion log meanwhile, decide again."""
    version = context.registry.get_version(version_number)
    candidate = gate.Candidate(version, class_counts.sample, evaluation) if class_counts else None
    results = []

    def make_log_entry(last_entry: PromotionLogEntry | None) -> PromotionLogEntry | None:
        result, compared = _decide_promotion(context, plan, version, candidate, last_entry)
        results.append(result)
        already_refused = last_entry and (last_entry.action, last_entry.version) == (
            "refused",
            version_number,
        )
        if result.status == "promoted" or (result.status == "refused" and not already_refused):
            return PromotionLogEntry.for_version(version, result.status, last_entry, result.reasons, compared)
        return None

    context.registry.promotion_log.append_entry(make_log_entry)
    return results[-1]


def _decide_promotion(
    context: RunContext,
    plan: TrainingPlan,
    version: ModelVersion,
    candidate: gate.Candidate | None,
    last_entry: PromotionLogEntry | None,
) -> tuple[TrainingResult, bool]:
    """Return the decision on `version`, and whether it was compared with earlier versions."""
    settings = context.settings
    manifest = version.manifest
    promotion_log = context.registry.promotion_log.read_entries()
    current = context.registry.get_version(last_entry.current) if last_entry and last_entry.current else None
    if current and current.find_corruption(thorough=context.verify_checksums):
        current = None
    serving = current.number if current else None
    reasons = gate.check_min_accuracy(manifest, settings.min_accuracy)
    if current and last_entry and not reasons:
        if current.manifest.digest == manifest.digest:
            return TrainingResult("unchanged", current.number, serving), False
        if current.manifest.created > plan.listed_at or candidate is None:
            return TrainingResult("superseded", version.number, serving, ["it was made of newer data"]), False
        if last_entry.is_pinned:
            if manifest.created < max(entry.time for entry in promotion_log if entry.action != "refused"):
                reasons = ["the model was rolled back to it"]
                return TrainingResult("unchanged", version.number, serving, reasons), False
            reasons.append(f"the model was rolled back to version {serving}, so automatic promotion is off")
    if settings.gate and candidate and not reasons:
        reasons = plan.refusal_reasons + gate.run_gate_checks(candidate, current, promotion_log, settings)
    if reasons:
        return TrainingResult("refused", version.number, serving, reasons), False
    compared = bool(settings.gate and candidate and current and gate.is_comparable(candidate, current))
    return TrainingResult("promoted", version.number, version.number), compared


def format_refusal(context: RunContext, result: TrainingResult) -> str:
    """Return the message for a refused version: the reasons, and the command that promotes it anyway."""
    serving = f"Version {result.current} keeps serving. " if result.current else ""
    command = f"nbayes promote {result.version} --model {shlex.quote(context.registry.path)}"
    return (
        f"Version {result.version} was refused: {'; '.join(result.reasons)}.\n"
        f"{serving}To use the new one all the same: {command}"
    )


def log_training_result(context: RunContext, plan: TrainingPlan, result: TrainingResult) -> None:
    """Log the new version's summary and, unless it was refused, which version serves."""
    if plan.existing_version is not None:
        log.info("Nothing has changed since version %d, so no new version was made.", result.version)
    else:
        version = context.registry.get_version(result.version)
        manifest = version.manifest
        log.info("%s", _format_version_summary(version))
        if manifest.rows.unlabelled > manifest.rows.used:
            log.warning(
                "Most rows have no label. If it is written only above each group of rows, fill it down."
            )
        for message in (*manifest.changes, *manifest.decision_policy.target_summaries):
            log.warning("%s", message)
        if plan.permissions != EVERYONE and not storage.is_object_store(context.registry.path):
            log.info(
                "Not everyone may read the data, so the same goes for the model. %s opens it up.",
                format_setting("private", False),
            )
    if result.status == "promoted":
        log.info("Version %d is now current.", result.version)
    elif result.status != "refused" and result.current != result.version:
        log.info("Version %d stays current: %s.", result.current, result.reasons[0])


def _format_version_summary(version: ModelVersion) -> str:
    manifest = version.manifest
    rows = manifest.rows
    summary = f"Used {rows.used:,} rows and rejected {rows.rejected:,}"
    if rows.skipped:
        summary += f", and skipped {describe_skipped_lines(rows.skipped)}"
    if rows.rejected or rows.skipped:
        summary += f", listed in {version.directory}/{REJECTED_FILE}"
    unused_row_counts = {
        "were unlabelled": rows.unlabelled,
        "were superseded": rows.superseded,
        "were too old": rows.too_old,
        "were corrections": rows.label_overrides,
        "had a weight of zero": rows.zero_weight,
    }
    summary += "".join(f"; {count:,} {cause}" for cause, count in unused_row_counts.items() if count)
    if live := manifest.live:
        summary += (
            f".\nLive accuracy of version {live.version}, on {live.metrics.rows:,} newly labelled rows: "
            f"{live.metrics.accuracy:.1%}"
        )
    shards = f"{manifest.shard_count} shards" if manifest.shard_count > 1 else "one shard"
    summary += (
        f".\nVersion {version.number} has {len(manifest.class_counts):,} classes, "
        f"{manifest.term_count:,} terms and {shards}."
    )
    if metrics := manifest.metrics:
        summary += f" Accuracy on {metrics.rows:,} held-out rows: {metrics.accuracy:.1%}."
    return summary
