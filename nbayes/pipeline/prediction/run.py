"""Prediction from files: scoring a plan's rows, and reporting the result."""

import os
from collections import Counter
from contextlib import closing

import msgspec

from nbayes import storage
from nbayes.config.settings import Settings
from nbayes.errors import DataError
from nbayes.jobs.combiner import OutputPart
from nbayes.messages import get_logger
from nbayes.metrics.classification import Metrics
from nbayes.monitoring.drift import detect_drift
from nbayes.pipeline.context import RunContext, open_prediction_context
from nbayes.pipeline.prediction.commit import commit_output
from nbayes.pipeline.prediction.evaluate import evaluate_predictions
from nbayes.pipeline.prediction.plan import PredictionPlan, plan_prediction
from nbayes.pipeline.prediction.score import InputSummary, combine_scores, run_scoring_passes, summarize_input
from nbayes.readers.data_source import DataSource
from nbayes.readers.rejections import describe_skipped_lines

log = get_logger(__name__)

MAX_LISTED_FILE_ERRORS = 20
TOP_CLASS_COUNT = 10


class PredictionResult(msgspec.Struct, omit_defaults=True, rename={"top_classes": "commonest"}):
    """The result of a prediction run."""

    version: int
    output: str | None
    rows: int
    rejected: int
    no_evidence: int
    drift: list[str]
    top_classes: dict[str, int] = {}  # the most often predicted classes, with their row counts
    metrics: Metrics | None = None  # if the run was an evaluation
    trained_on: int = 0  # evaluated rows that are training data; `metrics` excludes them if there are others
    is_test: bool = True  # False if every evaluated row is training data
    skipped: int = 0  # lines that are not rows


def predict_files(
    data: DataSource | storage.Paths,
    model: storage.Path,
    output: storage.Path | None,
    settings: Settings,
) -> PredictionResult:
    """Predict in this process. With no `output`, the run is an evaluation, and the rows must have labels."""
    path = None if output is None else os.fspath(output)
    with closing(open_prediction_context(data, model, path, settings)) as context:
        return context.run_with_retry(lambda _: predict(context, plan_prediction(context, path)))[0]


def predict(context: RunContext, plan: PredictionPlan) -> tuple[PredictionResult, DataError | None]:
    """Score and commit the rows of `plan`. Return the result, and an error for any unscored inbox files."""
    pass_results = run_scoring_passes(context, plan)  # the PredictProbability jobs
    summary = summarize_input(context, plan, pass_results)
    parts = combine_scores(context, plan, pass_results, summary)  # the Combiner job
    output, rejection_examples = commit_output(plan, summary, parts)
    class_counts = sum((Counter(dict(part.class_counts)) for part in parts), Counter[int]())
    result = _create_result(context, plan, summary, parts, class_counts)
    result.output = output
    if not plan.destination:
        result.metrics, result.trained_on, result.is_test = evaluate_predictions(
            context, plan, summary, parts
        )
    log.info("%s", _format_result(result, class_counts.total()) + rejection_examples)
    if result.drift:
        log.warning("Warning of drift: these rows are unlike the training data. %s.", "; ".join(result.drift))
    return result, _merge_file_errors(list(summary.file_errors.values()))


def _create_result(
    context: RunContext,
    plan: PredictionPlan,
    summary: InputSummary,
    parts: list[OutputPart],
    class_counts: Counter[int],
) -> PredictionResult:
    """Return the counts and drift warnings. `class_counts` has the number of predictions by class index."""
    version = context.registry.get_version(plan.version)
    labels = list(version.manifest.class_counts)
    top_indices = sorted(class_counts, key=lambda index: (-class_counts[index], index))[:TOP_CLASS_COUNT]
    mean_probability = sum(part.probability_sum for part in parts) / max(1, class_counts.total())
    return PredictionResult(
        version=plan.version,
        output=None,
        rows=summary.row_count,
        rejected=summary.rejected_count,
        no_evidence=sum(part.no_evidence_count for part in parts),
        drift=detect_drift(version, summary.term_counts, class_counts, mean_probability),
        top_classes={labels[index]: class_counts[index] for index in top_indices},
        skipped=summary.skipped,
    )


def _format_result(result: PredictionResult, predicted_count: int) -> str:
    if not result.rows:
        return "There are no new rows to score."
    scored_count = result.rows - result.rejected
    message = (
        f"Scored {scored_count:,} {'row' if scored_count == 1 else 'rows'} with version {result.version} "
        f"and rejected {result.rejected:,}."
    )
    if excluded_count := scored_count - predicted_count:
        message += f" {excluded_count:,} were unlabelled or left out."
    if result.skipped:
        message += f" Skipped {describe_skipped_lines(result.skipped)}."
    if result.no_evidence:
        message += f" {result.no_evidence:,} had no known term."
    return message + (f" Predictions: {result.output}" if result.output else "")


def _merge_file_errors(messages: list[str]) -> DataError | None:
    if not messages:
        return None
    lines = [f"{len(messages):,} of the files couldn't be scored. Repair or remove them:"]
    lines += messages[:MAX_LISTED_FILE_ERRORS]
    if len(messages) > MAX_LISTED_FILE_ERRORS:
        lines.append("…")
    return DataError("\n  ".join(lines))
