"""The stages that evaluate the current version on the new rows, and turn the counts into the next version."""

import shlex
import uuid
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from nbayes import __version__, storage
from nbayes.config.label_values import resolve_class_name
from nbayes.config.resources import Resources
from nbayes.counts.labels import find_class_indices
from nbayes.counts.numeric import NumericCounts
from nbayes.counts.sample import MAX_HASH, Sample, expand_recurring_duplicates, read_sample
from nbayes.counts.sample_index import SampleIndex
from nbayes.counts.segments import open_segment_sum
from nbayes.counts.split_counter import RowStatistics
from nbayes.counts.statistics import CountStatistics
from nbayes.counts.totals import TotalsPart
from nbayes.errors import DataError
from nbayes.jobs.build_dictionary import BuildContext, BuildDictionary
from nbayes.messages import format_name_list
from nbayes.model.dictionary.files import PARAMETERS_FILE
from nbayes.model.dictionary.writer import partition_classes
from nbayes.model.methods.base import Method
from nbayes.model.methods.factory import create_method
from nbayes.model.methods.training_statistics import TrainingStatistics, resolve_prior_weights
from nbayes.model.parameters import Parameters
from nbayes.monitoring import gate
from nbayes.monitoring.prequential import MAX_ROWS_PER_FILE, PrequentialEvaluation, evaluate_on_new_rows
from nbayes.pipeline.context import RunContext, cache_stage_result
from nbayes.pipeline.training.count import ClassCounts
from nbayes.pipeline.training.count_cache import CountCache
from nbayes.pipeline.training.full_data import FullDataReader
from nbayes.pipeline.training.plan import TrainingPlan
from nbayes.readers.rejections import iter_rejection_entries, write_rejections
from nbayes.registry.leases import pin_version
from nbayes.registry.version import (
    REJECTED_FILE,
    SAMPLE_INDEX_FILE,
    STATISTICS_FILE,
    Manifest,
    ModelVersion,
    RowCounts,
    TrainingInputs,
    format_totals_name,
)
from nbayes.runners.base import Runner
from nbayes.runtime import progress
from nbayes.storage.blocks import FORMAT_VERSION
from nbayes.tuning.holdout import TuningResult
from nbayes.tuning.thresholds import choose_thresholds, validate_targets
from nbayes.tuning.tuner import create_tuner, get_sample_size


@cache_stage_result
def evaluate_current_version(context: RunContext, plan: TrainingPlan) -> PrequentialEvaluation:
    """Return the current version's results on a sample of the files that it wasn't trained on."""
    current = context.registry.get_version(plan.current_version) if plan.current_version else None
    if not current or not gate.have_same_feature_columns(plan.spec.schema, current.manifest.spec.schema):
        return PrequentialEvaluation()
    return evaluate_on_new_rows(current, _sample_new_partitions(context, plan, current), context.settings)


def _sample_new_partitions(
    context: RunContext, plan: TrainingPlan, current: ModelVersion
) -> Iterator[tuple[str, Sample]]:
    """Yield a description and a sample of each partition that has files which are new to `current`."""
    settings = context.settings
    for planned in plan.partitions:
        names = [file.name for file in planned.partition.files if not current.inputs.contains(file)]
        if not names:
            continue
        statistics = CountCache(context.registry.path).get([planned.row_statistics_key])[0].row_statistics
        fraction = min(1, 2 * MAX_ROWS_PER_FILE / max(1, statistics.used_count))
        threshold = max(current.sample_index.threshold, min(int(fraction * 2**64), MAX_HASH))
        sample = read_sample(
            statistics.sample_paths, get_sample_size(settings), threshold, settings.label_renames
        )
        if sample is not None:
            yield names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else ""), sample


@cache_stage_result
def build_dictionary(
    context: RunContext,
    plan: TrainingPlan,
    class_counts: ClassCounts | None,
    totals: list[TotalsPart],
    evaluation: PrequentialEvaluation,
) -> int:
    """Tune and store a version, unless `plan` has an existing one. Return the version's number."""
    if plan.existing_version is not None:
        return plan.existing_version
    assert class_counts
    settings = context.settings
    row_statistics = class_counts.row_statistics
    total_bytes = storage.get_total_size(part.segment_path for part in totals)
    runner = context.runner.select_runner_for_size(total_bytes)
    with progress.show_bar("Validation"):
        tuned = _tune_hyperparameters(context, runner, plan, class_counts, totals)
    method = create_method(tuned.training_statistics, tuned.hyperparameters)
    shards = partition_classes(
        method.statistics.entry_counts, settings.memory_bytes, settings.shards, bool(settings.levels)
    )
    draft_directory = storage.make_unique_path(context.work_directory, ".version")
    with progress.show_bar(BuildDictionary.__name__):
        parameters = replace(method.compute_parameters(), decision_policy=tuned.decision_policy)
        files = write_dictionary(
            runner, tuned.training_statistics, method, parameters, shards, totals, draft_directory
        )
    _write_training_files(draft_directory, class_counts, tuned, totals)
    files |= {storage.get_name(file.path): file.path for file in storage.list_directory(draft_directory)}

    metrics = tuned.held_out.compute_metrics()
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        nbayes_version=__version__,
        created=plan.listed_at,
        digest=plan.digest,
        settings=settings.model_settings,
        method=settings.method,
        spec=plan.spec,
        choices=tuned.choices,
        rows=_get_row_counts(row_statistics),
        class_counts=row_statistics.class_counts,
        term_count=int(method.statistics.term_counts.sum()),
        entry_count=int(method.statistics.entry_counts.sum()),
        shard_count=len(shards),
        totals_part_count=len(totals),
        metrics=metrics,
        gate_metrics=tuned.held_out.compute_gate_metrics(metrics) if metrics else None,
        live=evaluation.accuracy,
        columns=plan.columns,
        changes=[
            *plan.changes,
            *_describe_class_changes(context, plan, row_statistics.class_counts, evaluation),
        ],
        decision_policy=tuned.decision_policy,
        class_weights=row_statistics.class_weights,
        unknown_term_fractions=_estimate_unknown_term_fractions(totals),
    )
    inputs = _get_training_inputs(context, plan)
    pin = partial(pin_version, context.work_directory)
    return context.registry.add_version(files, inputs, manifest, plan.permissions, pin).number


def _tune_hyperparameters(
    context: RunContext,
    runner: Runner,
    plan: TrainingPlan,
    class_counts: ClassCounts,
    totals: list[TotalsPart],
) -> TuningResult:
    """Choose the hyperparameters and thresholds, and predict the held-out rows."""
    settings = context.settings
    row_statistics = class_counts.row_statistics
    labels = list(row_statistics.class_counts)
    row_counts = np.array(list(row_statistics.class_counts.values()))
    resolve_prior_weights(settings.prior, labels, row_counts)  # to reject an invalid prior before tuning
    validate_targets(settings, labels)
    weight_sums = None
    if row_statistics.class_weights:
        weight_sums = np.array([row_statistics.class_weights[label] for label in labels])
    count_statistics = CountStatistics.merge(
        [CountStatistics.read(part.statistics_path, labels) for part in totals]
    )
    numeric_totals = open_segment_sum(
        (part.numeric_segment_path for part in totals if part.numeric_segment_path), labels
    )
    if not count_statistics.term_counts.any() and not numeric_totals.count_entries():
        raise DataError(f"{context.source.description}: no row has a word or a value to learn from.")

    resources = Resources(context.work_directory, settings.thread_count, settings.memory_bytes)
    numeric_counts = NumericCounts(numeric_totals, plan.spec, resources.thread_count, resources.memory_bytes)
    sample, original_indices = expand_recurring_duplicates(class_counts.sample)
    statistics = TrainingStatistics(plan.spec, labels, row_counts, count_statistics, weight_sums)
    tuner = create_tuner(statistics, sample, settings, numeric_counts)
    full_data = FullDataReader(context, plan, class_counts, totals, runner)
    tuned = tuner.fit(full_data.select_terms(tuner.required_terms), full_data, resources)
    true_classes = find_class_indices(sample.rows.labels[tuned.held_out.rows], labels)
    policy = choose_thresholds(tuned.decision_policy, tuned.held_out, true_classes, labels, settings)
    held_out = replace(tuned.held_out, rows=original_indices[tuned.held_out.rows])
    return tuned._replace(decision_policy=policy, held_out=held_out)


def write_dictionary(
    runner: Runner,
    statistics: TrainingStatistics,
    method: Method,
    parameters: Parameters,
    shards: list[list[int]],
    totals: list[TotalsPart],
    draft_directory: str,
) -> dict[str, str]:
    """Run BuildDictionary, and return its files' paths by name. The small files go to `draft_directory`."""
    build_id = uuid.uuid4().hex
    statistics_path = f"{draft_directory}/{STATISTICS_FILE}"
    statistics.count_statistics.write(statistics_path, statistics.labels)
    parameters.write(f"{draft_directory}/{PARAMETERS_FILE}", build_id)
    tuned_path = method.hyperparameters.tuned_path
    job_context = BuildContext(
        build_id,
        statistics.spec,
        dict(zip(statistics.labels, statistics.class_counts.tolist(), strict=True)),
        runner.stage_file(statistics_path),
        msgspec.structs.replace(
            method.hyperparameters, tuned_path=tuned_path and runner.stage_file(tuned_path)
        ),
        shards,
        None if statistics.row_weight_sums is None else statistics.row_weight_sums.tolist(),
    )
    return dict(runner.run(BuildDictionary, job_context, totals, len(shards) + 1))


def _write_training_files(
    directory: str, class_counts: ClassCounts, tuned: TuningResult, totals: list[TotalsPart]
) -> None:
    """Write a version's sample index, rejected rows and totals."""
    SampleIndex.write(
        f"{directory}/{SAMPLE_INDEX_FILE}", class_counts.sample, tuned.held_out.rows, tuned.held_out.predicted
    )
    if rejections := class_counts.row_statistics.rejections:
        write_rejections(f"{directory}/{REJECTED_FILE}", iter_rejection_entries(rejections))
    for index, part in enumerate(totals):
        storage.link_or_copy(part.segment_path, f"{directory}/{format_totals_name(index)}")


def _get_training_inputs(context: RunContext, plan: TrainingPlan) -> TrainingInputs:
    partitions = [planned.partition for planned in plan.partitions]
    return TrainingInputs(
        files=[file for partition in partitions for file in partition.files],
        row_statistics_keys=[planned.row_statistics_key for planned in plan.partitions],
        count_keys=[planned.count_key for planned in plan.partitions],
        row_keys=plan.row_keys,
        patterns=context.source.patterns,
        label_override_paths=[
            partition.files[0].path for partition in partitions if partition.splits[0].is_label_overrides
        ],
    )


def _get_row_counts(statistics: RowStatistics) -> RowCounts:
    return RowCounts(
        used=statistics.used_count,
        rejected=statistics.rejected_count,
        unlabelled=statistics.unlabelled,
        superseded=statistics.superseded,
        too_old=statistics.too_old,
        label_overrides=statistics.label_overrides,
        zero_weight=statistics.zero_weight,
        skipped=statistics.skipped_count,
    )


def _estimate_unknown_term_fractions(totals: list[TotalsPart]) -> list[float]:
    """Return the Good-Turing estimate, by feature group, of the fraction of unseen terms."""
    singleton_counts, occurrences = np.sum([part.occurrences for part in totals], axis=0).T
    return (singleton_counts / occurrences.clip(1)).round(4).tolist()


def _describe_class_changes(
    context: RunContext, plan: TrainingPlan, labels: Collection[str], evaluation: PrequentialEvaluation
) -> Iterator[str]:
    if not plan.current_version:
        return
    previous_labels = {
        resolve_class_name(label, context.settings.label_renames)
        for label in context.registry.get_version(plan.current_version).manifest.class_counts
    }
    if added := sorted(set(labels) - previous_labels):
        yield f"New classes: {format_name_list(added)}."
    if removed := sorted(previous_labels - set(labels)):
        yield f"Classes that have vanished: {format_name_list(removed)}."
    for old, new in evaluation.renamed_classes.items():
        # The manifest stores this text, so it is the same for every interface.
        argument = shlex.quote(f"{old}={new}")
        yield f"The class {old!r} was probably renamed {new!r}. If so, join them with --rename {argument}"
