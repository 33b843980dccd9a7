"""Committing a prediction run: its output, its list of rejected rows and an inbox's commit record."""

from nbayes import storage
from nbayes.jobs.combiner import OutputPart
from nbayes.output.destination import Destination
from nbayes.output.writers import WRITERS
from nbayes.pipeline.prediction.plan import PredictionPlan
from nbayes.pipeline.prediction.score import InputSummary
from nbayes.readers.rejections import iter_rejection_entries, report_rejections


def commit_output(
    plan: PredictionPlan, summary: InputSummary, parts: list[OutputPart]
) -> tuple[str | None, str]:
    """Write `parts` to the plan's destination. Return the output's path, and examples of rejected rows."""
    output = None
    examples = ""
    rejections_path = plan.destination.rejections_path if plan.destination and parts else None
    has_rejections = summary.rejected_count or summary.skipped
    if has_rejections:
        entries = iter_rejection_entries(summary.rejections, summary.file_errors)
        examples = report_rejections(entries, rejections_path, plan.permissions)
    if plan.destination and parts:
        output = _write_parts(plan, plan.destination, [part.path for part in parts if part.path])
    if rejections_path and not has_rejections:
        storage.remove(rejections_path)  # an earlier run's
    if plan.pending_files:
        staged_path = output
        output = plan.pending_files.commit(staged_path, summary.file_errors, plan.permissions)
        examples = examples.replace(str(staged_path), str(output))
    return output, examples


def _write_parts(plan: PredictionPlan, destination: Destination, part_paths: list[str]) -> str | None:
    """Move or concatenate `part_paths` into `destination`, and return its path unless it is a stream."""
    if destination.type == "directory":
        destination.replace_parts(part_paths, plan.permissions)
    else:
        with destination.open(plan.permissions) as file:
            WRITERS[destination.format](plan.columns.types).join(file, part_paths)
    return None if destination.type == "stream" else destination.path
