"""The status of a model or a version, derived from its promotion log, run records and manifest."""

import shlex
import statistics
from collections.abc import Iterator, Sequence

from nbayes.errors import ModelError
from nbayes.model.decision_policy import UNREACHABLE_PROBABILITY
from nbayes.monitoring.drift import MIN_DRIFT_ROWS
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.promotion_log import PromotionLogEntry
from nbayes.registry.run_records import RunRecord, RunRecords, RunType
from nbayes.registry.version import Manifest
from nbayes.reports.notices import Advice, Notice, Status
from nbayes.significance import compute_proportion_standard_error
from nbayes.tuning.target_summaries import is_target_met

RUN_TOPICS: dict[RunType, str] = {"train": "Training", "predict": "Prediction", "suspects": "Suspect labels"}
# Live accuracy is compared with its median over this many versions. A decrease must exceed both thresholds.
BASELINE_VERSION_COUNT = 30
MIN_ACCURACY_DECREASE = 0.05
MIN_DECREASE_Z_SCORE = 3

RETRAIN_ADVICE = Advice("Train again, which makes an intact version.")


def get_model_status(
    registry: ModelRegistry,
    promotion_log: list[PromotionLogEntry],
    runs: RunRecords,
    scheduler_notices: Sequence[Notice] = (),
) -> Status:
    """Return the status of the serving version and the latest `runs`, including `scheduler_notices`."""
    last_entry = promotion_log[-1] if promotion_log else None
    notices = list(scheduler_notices)
    if last_entry and last_entry.action == "refused":
        notices.append(_describe_refusal(registry, last_entry, problem="the newest version was refused"))
    # Only the promotion log shows whether a refused version has since been promoted.
    notices += describe_runs({run_type: run for run_type, run in runs.items() if run.status != "refused"})
    if not (last_entry and last_entry.current):
        return Status.from_notices(
            "No version is serving", notices, "bad" if last_entry or notices else "muted"
        )
    if corruption := _find_corruption(registry, last_entry.current):
        notices.append(
            Notice(
                "Serving",
                "bad",
                corruption,
                problem="its files are damaged",
                advice=[RETRAIN_ADVICE, *_get_rollback_advice(registry)],
                reports_corruption=True,
            )
        )
        return Status.from_notices(f"Version {last_entry.current} should be serving", notices)
    manifest = registry.get_version(last_entry.current).manifest
    return Status.from_notices(
        f"Version {last_entry.current} is serving",
        [
            _describe_serving(registry, promotion_log),
            *notices,
            *_describe_live_accuracy(promotion_log, manifest),
            *describe_version(manifest),
        ],
    )


def get_version_status(
    registry: ModelRegistry, promotion_log: list[PromotionLogEntry], number: int
) -> Status:
    """Return the status of version `number`, which is not the serving version."""
    last_entry = next((entry for entry in reversed(promotion_log) if entry.version == number), None)
    current = promotion_log[-1].current if promotion_log else None
    notices = [
        Notice("Serving", "muted", f"Version {current} is serving." if current else "No version is."),
        *describe_version(registry.get_version(number).manifest, is_actionable=False),
    ]
    if not last_entry:
        return Status(f"Version {number} has never served.", "muted", notices)
    if last_entry.action == "refused":
        return Status(
            f"Version {number} was refused.", "bad", [_describe_refusal(registry, last_entry), *notices]
        )
    outcome = "replaced" if number in registry.list_served_versions() else "rolled back"
    return Status(f"Version {number} served until it was {outcome}.", "muted", notices)


def describe_runs(runs: RunRecords) -> Iterator[Notice]:
    """Yield notices of each run's outcome, and of the result of its drift check."""
    for run_type in filter(runs.get, RUN_TOPICS):
        run = runs[run_type]
        yield _describe_outcome(run_type, run)
        if run.drift:
            yield Notice(
                "Drift",
                "warn",
                "The scored rows are unlike the training data.",
                problem="the new rows have drifted",
                details=list(map(_format_sentence, run.drift)),
                advice=[
                    Advice(
                        "Check where those rows come from. If they are sound, label some and train on them."
                    )
                ],
            )
        elif run_type == "predict" and run.status == "done" and run.rows >= MIN_DRIFT_ROWS:
            yield Notice("Drift", "good", "None: the scored rows are like the training data.")


def describe_version(manifest: Manifest, is_actionable: bool = True) -> Iterator[Notice]:
    """Yield notices of a version's data changes and targets, as problems only if `is_actionable`."""
    if manifest.changes:
        advice = Advice("Check that this was meant. The next version won't mention it again.")
        yield Notice(
            "Changes",
            "warn",
            "This version's data differs from that of the version before.",
            problem="its columns or classes have changed" if is_actionable else "",
            details=manifest.changes,
            advice=[advice] if is_actionable else [],
        )
    for summary in manifest.decision_policy.target_summaries:
        if is_target_met(summary):
            yield Notice("Target", "muted", summary)
        else:
            yield Notice(
                "Target",
                "bad" if manifest.decision_policy.min_probability == UNREACHABLE_PROBABILITY else "warn",
                summary,
                problem="it misses a target" if is_actionable else "",
                advice=[Advice("Lower the target, or add labelled rows.")] if is_actionable else [],
            )


def _describe_outcome(run_type: RunType, run: RunRecord) -> Notice:
    topic = RUN_TOPICS[run_type]
    subject = "the search for suspect labels" if run_type == "suspects" else f"the last {topic.lower()}"
    if run.status == "failed":
        return Notice(
            topic,
            "bad",
            _format_sentence(f"{subject.removeprefix('the last ')} failed"),
            problem=f"{subject} failed",
            details=[run.error, _format_prediction_summary(run)] if run.output else [run.error],
            advice=[Advice("Fix the cause, and run it again. The next night will also try again.")],
            time=run.time,
        )
    if run.status == "started":
        return Notice(
            topic,
            "warn",
            f"{topic} has started, and hasn't ended.",
            problem=f"{subject} hasn't ended",
            advice=[Advice("If it is no longer running, it was killed: run it again.")],
            time=run.time,
        )
    if run_type == "train":
        return _describe_training(run)
    if run_type == "predict":
        return Notice(topic, "good", _format_prediction_summary(run), time=run.time)
    return Notice(topic, "muted", f"{run.suspects:,} labels may be wrong.", time=run.time)


def _describe_training(run: RunRecord) -> Notice:
    accuracy = "" if run.accuracy is None else f" Its accuracy on held-out rows is {run.accuracy:.1%}."
    if run.status == "refused":
        return Notice(
            "Training",
            "bad",
            f"Version {run.version} was refused.{accuracy}",
            problem="the new version was refused",
            details=list(map(_format_sentence, run.reasons)),
            time=run.time,
        )
    message = {
        "promoted": f"Version {run.version} was trained and promoted.",
        "superseded": f"Version {run.version} was trained, but another run has newer data.",
    }.get(run.status, f"Nothing had changed since version {run.version}.")
    return Notice("Training", "good", message + accuracy, time=run.time)


def _format_prediction_summary(run: RunRecord) -> str:
    if not run.rows:
        return "There were no new rows to score."
    rejected = f" and rejected {run.rejected:,}" if run.rejected else ""
    output = f" The predictions are in {run.output}" if run.output else ""
    return f"Version {run.version} scored {run.rows - run.rejected:,} rows{rejected}.{output}"


def _describe_serving(registry: ModelRegistry, promotion_log: list[PromotionLogEntry]) -> Notice:
    entry = next((entry for entry in reversed(promotion_log) if entry.action != "refused"), promotion_log[-1])
    if promotion_log[-1].is_pinned:
        unpin_command = _format_command(registry, "promote", entry.current)
        return Notice(
            "Serving",
            "warn",
            f"The model was rolled back to version {entry.current}. Every new version will be refused.",
            problem="later nights will be refused",
            advice=[Advice("Once the cause is fixed, let later nights promote again", unpin_command)],
            time=entry.time,
        )
    if entry.action == "rolled back":  # Only a rollback from a corrupt version is unpinned.
        return Notice(
            "Serving",
            "warn",
            f"The model went back to version {entry.current}, as {'; '.join(entry.reasons)}.",
            problem="a later version was damaged",
            advice=[RETRAIN_ADVICE],
            time=entry.time,
            reports_corruption=True,
        )
    message = f"Version {entry.current} was {entry.reasons[0] if entry.reasons else 'promoted'}."
    return Notice("Serving", "good", message, advice=_get_rollback_advice(registry), time=entry.time)


def _describe_refusal(registry: ModelRegistry, entry: PromotionLogEntry, problem: str = "") -> Notice:
    advice = [] if entry.is_pinned else [Advice("Fix the data or the settings, and train again.")]
    if not _find_corruption(registry, entry.version):
        advice.append(Advice("To use it all the same", _format_command(registry, "promote", entry.version)))
    return Notice(
        "Training",
        "bad",
        f"Version {entry.version} was refused.",
        problem=problem,
        details=list(map(_format_sentence, entry.reasons)),
        advice=advice,
        time=entry.time,
    )


def _describe_live_accuracy(promotion_log: list[PromotionLogEntry], manifest: Manifest) -> Iterator[Notice]:
    if not (live := manifest.live):
        return
    metrics = live.metrics
    baseline = _compute_baseline_accuracy(promotion_log, live.version)
    message = (
        f"Version {live.version} got {metrics.accuracy:.1%} of {metrics.rows:,} newly labelled rows right"
    )
    message += "." if baseline is None else f", where {baseline:.1%} is usual."
    if baseline and baseline - metrics.accuracy > max(
        MIN_ACCURACY_DECREASE,
        MIN_DECREASE_Z_SCORE * compute_proportion_standard_error(baseline, metrics.rows),
    ):
        advice = Advice("Check the newest labels. If they are sound, the model has now learned from them.")
        yield Notice("Live accuracy", "warn", message, problem="live accuracy has fallen", advice=[advice])
    else:
        yield Notice("Live accuracy", "good", message)


def _compute_baseline_accuracy(promotion_log: list[PromotionLogEntry], number: int) -> float | None:
    """Return the median live accuracy up to version `number`, or without any, its held-out accuracy."""
    served = {
        entry.version: entry
        for entry in promotion_log
        if entry.action != "refused" and entry.version <= number
    }
    if accuracies := [entry.live_accuracy for entry in served.values() if entry.live_accuracy is not None]:
        return statistics.median(accuracies[-BASELINE_VERSION_COUNT:])
    return served[number].accuracy if number in served else None


def _find_corruption(registry: ModelRegistry, number: int) -> str | None:
    try:
        return registry.get_version(number).find_corruption()
    except ModelError as error:
        return str(error)


def _get_rollback_advice(registry: ModelRegistry) -> list[Advice]:
    advice = Advice("To go back to the version before", _format_command(registry, "rollback"))
    return [advice] if registry.can_roll_back() else []


def _format_command(registry: ModelRegistry, *arguments: object) -> str:
    return shlex.join(["nbayes", *map(str, arguments), "--model", registry.path])


def _format_sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."
