"""The gate's comparisons of held-out metrics with those of recent versions, which catch slow decay."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from nbayes.config.label_values import normalize_label
from nbayes.metrics.gate_metrics import GateMetrics
from nbayes.registry.promotion_log import PromotionLogEntry
from nbayes.registry.version import ModelVersion
from nbayes.significance import (
    compute_auc_standard_error,
    compute_difference_z_score,
    compute_two_proportion_z_score,
)

MAX_BASELINES = 30
# The thresholds are high because every run makes many comparisons.
Z_THRESHOLD = 4.0
CLASS_Z_THRESHOLD = 4.5
AUC_Z_THRESHOLD = 3.5


class Baseline(NamedTuple):
    version: int
    metrics: GateMetrics


class Degradation(NamedTuple):
    z_score: float
    reasons: list[str]


def collect_baselines(current: ModelVersion | None, log_entries: list[PromotionLogEntry]) -> list[Baseline]:
    """Return the served versions' metrics, newest first, back to the last one promoted without comparison."""
    baselines = []
    for entry in reversed([entry for entry in log_entries if entry.action != "refused"][-MAX_BASELINES:]):
        if entry.gate_metrics:
            baselines.append(Baseline(entry.version, _normalize_classes(entry.gate_metrics)))
        if not entry.was_compared:
            break
    if not baselines and current and current.manifest.metrics:
        return [
            Baseline(current.number, _normalize_classes(GateMetrics.from_metrics(current.manifest.metrics)))
        ]
    return baselines


def check_against_baselines(metrics: GateMetrics, baselines: list[Baseline]) -> Iterator[str]:
    """Yield the refusal reasons for each metric's most significant degradation from any baseline."""
    for compare in (_compare_accuracy, _compare_log_loss, _compare_auc, _compare_classes):
        degradations = [compare(metrics, baseline.metrics, baseline.version) for baseline in baselines]
        if any(degradations):
            yield from max(filter(None, degradations)).reasons


def _normalize_classes(metrics: GateMetrics) -> GateMetrics:
    """Return `metrics` with their class counts summed by normalized label, as the candidate's are."""
    classes: dict[str, tuple[int, int, int]] = {}
    for stored_label, counts in metrics.classes.items():
        label = normalize_label(stored_label)
        sums = classes.get(label, (0, 0, 0))
        classes[label] = (sums[0] + counts[0], sums[1] + counts[1], sums[2] + counts[2])
    return msgspec.structs.replace(metrics, classes=classes)


def _compare_accuracy(new: GateMetrics, old: GateMetrics, version: int) -> Degradation | None:
    z_score = compute_two_proportion_z_score(
        baseline_correct=round(old.accuracy * old.rows),
        baseline_total=old.rows,
        correct=round(new.accuracy * new.rows),
        total=new.rows,
    )
    reason = (
        f"accuracy on held-out rows fell from {old.accuracy:.1%} in version {version} to {new.accuracy:.1%}"
    )
    return (
        Degradation(z_score, [reason])
        if z_score > Z_THRESHOLD and old.accuracy - new.accuracy > 0.04
        else None
    )


def _compare_log_loss(new: GateMetrics, old: GateMetrics, version: int) -> Degradation | None:
    if not (new.log_loss and old.log_loss):
        return None
    new_loss, new_error = new.log_loss
    old_loss, old_error = old.log_loss
    z_score = compute_difference_z_score(
        new_loss - old_loss, new_error, old_error, min_standard_error=1 / min(new.rows, old.rows)
    )
    reason = f"log loss on held-out rows rose from {old_loss:.2f} in version {version} to {new_loss:.2f}"
    return (
        Degradation(z_score, [reason]) if z_score > Z_THRESHOLD and new_loss > 1.5 * old_loss + 0.03 else None
    )


def _compare_auc(new: GateMetrics, old: GateMetrics, version: int) -> Degradation | None:
    if not (new.macro_auc and old.macro_auc):
        return None
    new_auc = new.macro_auc.auc
    old_auc = old.macro_auc.auc
    z_score = compute_difference_z_score(
        old_auc - new_auc,
        compute_auc_standard_error(new_auc, new.macro_auc.standard_error),
        compute_auc_standard_error(old_auc, old.macro_auc.standard_error),
    )
    reason = f"the AUC on held-out rows fell from {old_auc:.2f} in version {version} to {new_auc:.2f}"
    return Degradation(z_score, [reason]) if z_score > AUC_Z_THRESHOLD and old_auc - new_auc > 0.1 else None


def _compare_classes(new: GateMetrics, old: GateMetrics, version: int) -> Degradation | None:
    """Compare each class's recall and precision, and report the three most significant decreases."""
    decreases = []
    for label, (support, predicted, correct) in new.classes.items():
        old_support, old_predicted, old_correct = old.classes.get(label, (0, 0, 0))
        for metric, total, old_total in (
            ("recall", support, old_support),
            ("precision", predicted, old_predicted),
        ):
            z_score = compute_two_proportion_z_score(old_correct, old_total, correct, total)
            if z_score > CLASS_Z_THRESHOLD and old_correct / old_total - correct / total > 0.12:
                change = f"from {old_correct / old_total:.0%} in version {version} to {correct / total:.0%}"
                decreases.append((z_score, f"the {metric} of {label!r} fell {change}"))
    decreases.sort(reverse=True)
    return Degradation(decreases[0][0], [reason for _, reason in decreases[:3]]) if decreases else None
