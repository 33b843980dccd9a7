"""Finding the rows whose labels are probably wrong, with the jobs ScoreLabels and ListLabelIssues."""

import os
from contextlib import closing
from functools import partial

import msgspec
import numpy as np

from nbayes import storage
from nbayes.config.settings import Settings
from nbayes.errors import SettingError
from nbayes.jobs.list_label_issues import LabelIssueContext, LabelIssueRow, ListLabelIssues
from nbayes.jobs.score_labels import ScoreLabels
from nbayes.messages import format_setting, get_logger
from nbayes.native.strings import StringArray
from nbayes.output.destination import Destination, ProtectedInput
from nbayes.pipeline.context import RunContext, open_prediction_context
from nbayes.pipeline.label_issues.dictionary import build_leave_one_out_dictionary
from nbayes.pipeline.label_issues.output import read_top_label_issues, write_label_issues
from nbayes.pipeline.prediction.plan import PredictionPlan, group_shards_into_passes, plan_scoring
from nbayes.pipeline.prediction.score import (
    InputSummary,
    collect_shard_results,
    run_scoring_job,
    summarize_input,
)
from nbayes.readers.data_source import DataSource
from nbayes.readers.label_overrides import get_key_column
from nbayes.readers.rejections import iter_rejections, report_rejections
from nbayes.readers.splits import InputFile
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.run_records import LabelIssue
from nbayes.registry.version import ModelVersion
from nbayes.runtime import progress
from nbayes.schema.column_names import normalize_column_name
from nbayes.schema.normalization import normalize_keys

log = get_logger(__name__)

MAX_REPORTED_ISSUES = 100  # that the run record keeps for the HTML report
ROW_SELECTION_SETTINGS = ("latest_by", "window_days", "time")


class LabelIssueResult(msgspec.Struct, omit_defaults=True, rename={"top_label_issues": "strongest"}):
    version: int
    output: str | None
    rows: int
    rejected: int
    suspects: int
    top_label_issues: list[LabelIssue] = []


def find_label_issues(
    data: DataSource | storage.Paths, model: storage.Path, output: storage.Path, settings: Settings
) -> LabelIssueResult:
    """Write the label issues of `data` to `output`, in order of descending margin, and return a summary."""
    settings = _inherit_row_selection(settings, ModelRegistry(model).get_version(settings.version))
    with closing(open_prediction_context(data, model, os.fspath(output), settings)) as context:
        return context.run_with_retry(partial(_search_and_write, output=os.fspath(output)))


def validate_label_issue_destination(output: str, protected: list[ProtectedInput]) -> Destination:
    """Return the destination for `output`, or raise SettingError if it is protected or a directory."""
    destination = Destination.for_predictions(output, protected)
    if destination.type == "directory":
        raise SettingError(f"{output}: the suspects go to one file, such as suspects.csv.")
    return destination


def _inherit_row_selection(settings: Settings, version: ModelVersion) -> Settings:
    """Return `settings` fixed to `version`, with its row selection wherever they specify none."""
    stored = version.manifest.settings
    selection = {name: getattr(settings, name) or stored.get(name) for name in ROW_SELECTION_SETTINGS}
    return msgspec.structs.replace(settings, version=version.number, **selection)


def _search_and_write(context: RunContext, output: str) -> LabelIssueResult:
    files = context.source.list_files()
    version = context.registry.get_version(context.settings.version)
    protected_input = ProtectedInput("the input", context.source.patterns, files)
    destination = validate_label_issue_destination(
        output, [protected_input, context.registry.get_protected_training_data()]
    )
    if version.manifest.spec.matrix:
        raise SettingError("This model was fitted on a sparse matrix, and has no rows to suspect.")
    plan, key_column = _plan_search(context, version, files)
    issues, summary = _run_jobs(context, plan, kept_columns=(*context.settings.keep, key_column))

    path = None if destination.type == "stream" else destination.path
    permissions = context.get_output_permissions(files, path, version) if path else storage.OWNER
    with destination.open(permissions) as file:
        write_label_issues(
            file,
            issues,
            format=destination.format,
            label_column=plan.request.schema.label,
            kept_columns=_select_kept_columns(context.settings, key_column),
        )
    message = f"Listed {len(issues):,} suspects among {summary.row_count:,} rows."
    if summary.rejected_count:
        examples = report_rejections(iter_rejections(summary.rejections), None, permissions)
        message += f" {summary.rejected_count:,} were rejected:{examples}"
    log.info("%s", message)
    _warn_missing_keys([issue.kept_values[-1] for issue in issues], key_column)
    return LabelIssueResult(
        version=version.number,
        output=path,
        rows=summary.row_count,
        rejected=summary.rejected_count,
        suspects=len(issues),
        top_label_issues=list(map(_summarize_issue, issues[:MAX_REPORTED_ISSUES])),
    )


def _plan_search(
    context: RunContext, version: ModelVersion, files: list[InputFile]
) -> tuple[PredictionPlan, str]:
    """Return the plan of the scoring passes, and the key column by which label overrides match rows."""
    plan = plan_scoring(context, version, files, None)
    dictionary = build_leave_one_out_dictionary(context, version)
    key_column = get_key_column(context.settings, plan.request.schema)
    schema = msgspec.structs.replace(plan.request.schema, weight=version.manifest.spec.schema.weight)
    if context.settings.latest_by and normalize_column_name(key_column) == "id":
        schema = msgspec.structs.replace(schema, id=key_column)  # The output's `id` is read back as the key.
    plan = msgspec.structs.replace(
        plan,
        passes=group_shards_into_passes(context, dictionary) if plan.passes else [],
        splits=[split for split in plan.splits if not split.is_label_overrides],
        request=msgspec.structs.replace(plan.request, schema=schema, optional=(key_column,)),
        max_encoded_ratio=0,
        dictionary=dictionary,
    )
    return plan, key_column


def _run_jobs(
    context: RunContext, plan: PredictionPlan, kept_columns: tuple[str, ...]
) -> tuple[list[LabelIssueRow], InputSummary]:
    """Run ScoreLabels for each pass and then ListLabelIssues, and return the ranked issues."""
    runner = context.runner
    pass_results = runner.run_concurrently(
        *(partial(run_scoring_job, context, plan, index, ScoreLabels) for index in range(len(plan.passes)))
    )
    summary = summarize_input(context, plan, pass_results)
    job_context = LabelIssueContext(runner.stage_file(plan.dictionary.parameters), kept_columns)
    results = collect_shard_results(plan, pass_results, summary)
    with progress.show_bar(ListLabelIssues.__name__):
        output = runner.run(ListLabelIssues, job_context, [results], len(plan.splits))
    return read_top_label_issues([path for _, path in sorted(output)]), summary


def _select_kept_columns(settings: Settings, key_column: str) -> tuple[str, ...]:
    """Return the input columns that the output repeats. It needs `key_column` unless another has the key."""
    has_key = normalize_column_name(key_column) in map(normalize_column_name, ("id", *settings.keep))
    return (*settings.keep, key_column) if settings.latest_by and not has_key else settings.keep


def _summarize_issue(issue: LabelIssueRow) -> LabelIssue:
    terms = [contribution.term for contribution in issue.contributions]
    return LabelIssue(issue.id, issue.given_label, issue.suggested_label, issue.margin, terms)


def _warn_missing_keys(keys: list[str], key_column: str) -> None:
    missing_count = np.count_nonzero(normalize_keys(StringArray.from_list(keys)).lengths == 0)
    if missing_count and missing_count == len(keys):
        log.warning(
            f"This list can't be fed back as corrections, as its rows have no key in column {key_column!r}. "
            f"Change their labels in the data, or train with a key column in {format_setting('id')}."
        )
    elif missing_count:
        log.warning(
            f"{missing_count:,} of the listed rows can't be fed back as corrections, as they have no key in "
            f"column {key_column!r}. Change their labels in the data."
        )
