"""The stages that run the scoring passes and the Combiner job."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from nbayes import storage
from nbayes.errors import DataError, InputChangedError
from nbayes.jobs.base import Job
from nbayes.jobs.combiner import CombineContext, Combiner, OutputPart
from nbayes.jobs.predict_probability import PredictProbability
from nbayes.jobs.scoring_pass import ScoringContext, ShardResult, SplitScores
from nbayes.model.dictionary.files import DictionaryFiles
from nbayes.output.formatter import warn_blank_columns
from nbayes.pipeline.context import RunContext, cache_stage_result
from nbayes.pipeline.prediction.plan import PredictionPlan
from nbayes.readers.rejections import (
    RejectionFile,
    format_rejection_limit_message,
    iter_rejection_entries,
    iter_rejections,
    validate_rejection_rate,
)
from nbayes.readers.splits import compute_line_offsets
from nbayes.registry.version import SAMPLE_INDEX_FILE
from nbayes.runtime import progress

PassResults = list[list[SplitScores]]  # by scoring pass, then by split


class InputSummary(NamedTuple):
    """What the scoring passes found in the input. The counts exclude the files in `file_errors`."""

    row_count: int
    rejected_count: int
    rejections: list[RejectionFile]
    file_errors: dict[str, str]
    line_offsets: list[int]  # by split
    term_counts: np.ndarray  # This and the next two are sums of the fields of SplitScores.
    too_old: int
    superseded: int
    skipped: int  # lines that are not rows


def run_scoring_passes(context: RunContext, plan: PredictionPlan) -> PassResults:
    """Run every scoring pass of `plan`, concurrently if the runner gains by that."""
    return context.runner.run_concurrently(
        *(partial(run_scoring_pass, context, plan, index) for index in range(len(plan.passes)))
    )


@cache_stage_result
def run_scoring_pass(context: RunContext, plan: PredictionPlan, pass_index: int) -> list[SplitScores]:
    """Run PredictProbability for one pass, and return the scores of each split."""
    return run_scoring_job(context, plan, pass_index, PredictProbability)


def run_scoring_job(
    context: RunContext, plan: PredictionPlan, pass_index: int, job: type[Job[ScoringContext]]
) -> list[SplitScores]:
    """Run `job` against the shards of pass `pass_index`, and return the scores of each split."""
    runner = context.runner
    version = context.registry.get_version(plan.version)
    files = DictionaryFiles(
        runner.stage_file(plan.dictionary.parameters),
        runner.stage_file(plan.dictionary.vocabulary),
        tuple(map(runner.stage_file, plan.passes[pass_index])),
    )
    is_first_pass = pass_index == 0
    encoded_paths = []
    if not is_first_pass and plan.max_encoded_ratio and storage.exists(plan.encoded_list_path):
        encoded_paths = storage.read_json(plan.encoded_list_path, list[str])
    sample_index_path = None
    if is_first_pass and not plan.destination:
        sample_index_path = runner.stage_file(f"{version.directory}/{SAMPLE_INDEX_FILE}")
    job_context = ScoringContext(
        files=files,
        pass_index=pass_index,
        pass_count=len(plan.passes),
        request=plan.request,
        columns=plan.columns,
        block_bytes=plan.block_bytes,
        collect_file_errors=plan.file_errors is not None,
        encoded_cache_ratio=plan.max_encoded_ratio if is_first_pass else 0,
        encoded_paths=encoded_paths,
        sample_index_path=sample_index_path,
        training_files=plan.training_files,
    )
    splits = list(enumerate(map(runner.stage_split, plan.splits)))
    sizes = [split.size for split in plan.splits]
    with progress.show_bar(f"{job.__name__} {pass_index + 1}/{len(plan.passes)}", sum(sizes)):
        output = runner.run(job, job_context, runner.partition_tasks(splits, sizes), instance=pass_index)
    results = [msgspec.convert(scores, SplitScores) for _, scores in sorted(output)]
    if all(scores.encoded_path for scores in results):
        storage.write_json(plan.encoded_list_path, [scores.encoded_path for scores in results])
    return results


def summarize_input(context: RunContext, plan: PredictionPlan, pass_results: PassResults) -> InputSummary:
    """Return the input's row counts. Too many rejected rows raise or, in an inbox, exclude their files."""
    first_pass = pass_results[0] if pass_results else []
    file_errors = _collect_file_errors(plan, pass_results)
    offsets = compute_line_offsets(plan.splits, [scores.lines_read for scores in first_pass])
    rejections = [
        file.with_line_offset(offset)
        for scores, offset in zip(first_pass, offsets, strict=True)
        for file in scores.rejections
    ]
    row_counts = Counter[str]()  # by file name
    rejected_counts = Counter[str]()
    for split, scores in zip(plan.splits, first_pass, strict=True):
        for file, row_count, rejected_count in zip(
            split.files, scores.row_counts, scores.rejected_counts, strict=True
        ):
            if file.name not in file_errors:
                row_counts[file.name] += row_count
                rejected_counts[file.name] += rejected_count

    max_rejected = context.settings.max_rejected
    if plan.file_errors is None:
        report_path = plan.destination.rejections_path if plan.destination else None
        validate_rejection_rate(rejections, row_counts.total(), max_rejected, report_path, plan.permissions)
    elif rejected_counts.total() > max_rejected * row_counts.total():
        for row in iter_rejections(rejections, file_errors):
            if rejected_counts[row.file] > max_rejected * row_counts[row.file]:
                message = format_rejection_limit_message(
                    rejected_counts.pop(row.file), row_counts.pop(row.file), max_rejected
                )
                file_errors[row.file] = f"{row} ({message})"
    if not row_counts.total() and not file_errors and not plan.pending_files:
        raise DataError(f"{context.source.description}: the input is empty.")
    nonempty_columns = np.any([scores.nonempty_columns for scores in first_pass], axis=0)
    warn_blank_columns(plan.request.schema, plan.request.ignore, nonempty_columns, row_counts.total())
    files_with_skipped_lines = [file for file in rejections if file.skipped_count]
    return InputSummary(
        row_count=row_counts.total(),
        rejected_count=rejected_counts.total(),
        rejections=rejections,
        file_errors=file_errors,
        line_offsets=offsets,
        term_counts=np.sum([scores.term_counts for scores in first_pass], axis=0),
        too_old=sum(scores.too_old for scores in first_pass),
        superseded=sum(scores.superseded for scores in first_pass),
        skipped=sum(entry.skipped for entry in iter_rejection_entries(files_with_skipped_lines, file_errors)),
    )


def _collect_file_errors(plan: PredictionPlan, pass_results: PassResults) -> dict[str, str]:
    """Return the file errors of the plan and of all passes. Raise if two passes read different rows."""
    file_errors = dict(plan.file_errors or {})
    for results in pass_results:
        for scores, first_scores in zip(results, pass_results[0], strict=True):
            if scores.row_counts and scores.row_counts != first_scores.row_counts:
                raise InputChangedError("A file changed while it was being read.")
            file_errors |= scores.file_errors
    return file_errors


def collect_shard_results(
    plan: PredictionPlan, pass_results: PassResults, summary: InputSummary
) -> list[tuple[int, ShardResult]]:
    """Return the input of a combining job: a split index and a result, for each pass and split."""
    results = [
        (split_index, ShardResult(pass_index, scores.path))
        for pass_index, split_scores in enumerate(pass_results)
        for split_index, scores in enumerate(split_scores)
    ]
    # Only the first pass's results describe their splits.
    for (_, result), split, offset in zip(results, plan.splits, summary.line_offsets, strict=False):
        result.file_names = [file.name for file in split.files]
        result.line_offset = offset
        result.excluded_file_indices = [
            index for index, name in enumerate(result.file_names) if name in summary.file_errors
        ]
    return results


def combine_scores(
    context: RunContext, plan: PredictionPlan, pass_results: PassResults, summary: InputSummary
) -> list[OutputPart]:
    """Run the Combiner job, and return its output part for each split."""
    if not summary.row_count:
        return []
    new_renames = context.settings.label_renames
    stored_renames = context.registry.get_version(plan.version).manifest.label_renames
    renames = {old: new_renames.get(new, new) for old, new in stored_renames.items()} | new_renames
    output_format = plan.destination.format if plan.destination else None
    parameters_path = context.runner.stage_file(plan.dictionary.parameters)
    job_context = CombineContext(parameters_path, plan.columns, output_format, output_format is None, renames)
    results = collect_shard_results(plan, pass_results, summary)
    with progress.show_bar(Combiner.__name__):
        output = context.runner.run(Combiner, job_context, [results], len(plan.splits))
    return [msgspec.convert(part, OutputPart) for _, part in sorted(output)]
