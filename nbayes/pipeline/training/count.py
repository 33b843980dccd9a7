"""The stages that run the ClassPrior and ConditionalProbability jobs, on the uncached partitions only."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import msgspec

from nbayes import storage
from nbayes.counts.labels import validate_class_count
from nbayes.counts.sample import Sample, SampleSize, read_sample
from nbayes.counts.split_counter import RowStatistics, SplitCounts, SplitTask
from nbayes.counts.totals import SegmentPaths, TotalsPart
from nbayes.errors import DataError
from nbayes.features.terms import UNIT_LENGTH, FeatureSpec
from nbayes.jobs.base import SPLIT_KEY
from nbayes.jobs.class_prior import CLASS_KEY, ClassPrior, ClassTask
from nbayes.jobs.conditional_probability import TERMS_KEY, ConditionalProbability, CountContext, CountTask
from nbayes.pipeline.context import RunContext, cache_stage_result
from nbayes.pipeline.training.count_cache import CountCache
from nbayes.pipeline.training.exclusions import describe_exclusions
from nbayes.pipeline.training.plan import PlannedPartition, TrainingPlan
from nbayes.readers.inference.schema import LABEL_CHECK_ROW_COUNT
from nbayes.readers.rejections import validate_rejection_rate
from nbayes.readers.splits import compute_line_offsets
from nbayes.runners.base import JobOutput, Runner
from nbayes.runtime import progress
from nbayes.schema.definition import WEIGHT_UNIT, ColumnRequest
from nbayes.schema.label_checks import warn_suspicious_labels
from nbayes.storage.base import ReadPermissions
from nbayes.storage.reserved_names import REJECTED_SUFFIX
from nbayes.tuning.tuner import get_sample_size

MIN_MEAN_WEIGHT = 1e-4


class ClassCounts(msgspec.Struct, dict=True):
    """The results of ClassPrior for all the data."""

    row_statistics: RowStatistics  # with its classes sorted by label
    sample_size: SampleSize
    label_renames: dict[str, str]

    @cached_property
    def sample(self) -> Sample:
        sample = read_sample(self.row_statistics.sample_paths, self.sample_size, new_names=self.label_renames)
        assert sample is not None  # A row was used, so its partition has a sample.
        return sample


@cache_stage_result
def count_classes(context: RunContext, plan: TrainingPlan) -> ClassCounts | None:
    """Run ClassPrior and validate the labels. Return None if `plan` has nothing to read."""
    if not plan.partitions:
        return None
    cache = CountCache(context.registry.path)
    sample_size = get_sample_size(context.settings)
    output = _run_class_prior(context, plan, cache, sample_size)

    entries = cache.get(planned.row_statistics_key for planned in plan.partitions)
    statistics = RowStatistics.merge([entry.row_statistics for entry in entries])
    renames = context.settings.label_renames
    row_counts = ((key[1], row_count) for key, row_count in output if key[0] == CLASS_KEY)
    statistics.class_counts = dict(sorted(_sum_by_class(row_counts, renames).items()))
    statistics.class_weights = _sum_by_class(statistics.class_weights.items(), renames)
    _validate_labels(context, statistics, plan.permissions)
    _validate_weights(statistics, plan.spec)
    # Schema inference checked only the first rows, and a totals row comes last.
    if statistics.row_count > LABEL_CHECK_ROW_COUNT:
        singletons = (label for label, row_count in statistics.class_counts.items() if row_count == 1)
        warn_suspicious_labels(Counter(singletons))
    return ClassCounts(statistics, sample_size, renames)


def _run_class_prior(
    context: RunContext, plan: TrainingPlan, cache: CountCache, sample_size: SampleSize
) -> JobOutput:
    """Run ClassPrior, add its results to `cache`, and return its output."""
    cached_keys = cache.list_keys()
    uncached = [planned for planned in plan.partitions if planned.row_statistics_key not in cached_keys]
    cached_entries = cache.get(
        planned.row_statistics_key for planned in plan.partitions if planned.row_statistics_key in cached_keys
    )
    count_keys = set()  # of the partitions whose terms this pass counts too
    if _counts_in_single_pass(context, plan):
        count_keys = {planned.count_key for planned in uncached} - cached_keys

    runner = context.runner if uncached else context.runner.select_runner_for_size(0)
    tasks = list(map(ClassTask, _assign_splits(runner, plan, uncached, sample_size, count_keys)))
    tasks[0].cached_class_counts = RowStatistics.merge(
        [entry.row_statistics for entry in cached_entries]
    ).class_counts
    with progress.show_bar(ClassPrior.__name__, _get_total_bytes(uncached)):
        output = runner.run(ClassPrior, None, tasks)
    new_entries = {}
    for planned, counts in _merge_by_partition(uncached, output):
        new_entries[planned.row_statistics_key] = SplitCounts(counts.row_statistics, [])
        if planned.count_key in count_keys:
            new_entries[planned.count_key] = _make_term_count_entry(counts)
    cache.put(new_entries, plan.permissions)
    return output


@cache_stage_result
def count_terms(context: RunContext, plan: TrainingPlan) -> list[TotalsPart]:
    """Run ConditionalProbability and return the totals, or [] if `plan` has an existing version."""
    if plan.existing_version is not None:
        return []
    if _counts_in_single_pass(context, plan):
        count_classes(context, plan)  # which caches the term counts, so that they are only summed here
    runner = context.runner
    cache = CountCache(context.registry.path)
    cached_keys = cache.list_keys()
    uncached = [planned for planned in plan.partitions if planned.count_key not in cached_keys]
    keys = [planned.count_key for planned in plan.partitions if planned.count_key in cached_keys]
    cached_entries = dict(zip(keys, cache.get(keys), strict=True))

    labels = {label for entry in cached_entries.values() for label in entry.row_statistics.class_counts}
    range_count = runner.get_hash_range_count(_get_total_bytes(plan.partitions))
    job_context = CountContext(plan.spec, range_count, sorted(labels), context.settings.label_renames)
    count_keys = {planned.count_key for planned in uncached}
    tasks = list(map(CountTask, _assign_splits(runner, plan, uncached, None, count_keys)))
    added, subtracted = _select_cached_segments(context, plan, cached_entries)
    tasks[0].cached_paths = SegmentPaths(
        [], list(map(runner.stage_file, added)), list(map(runner.stage_file, subtracted))
    )
    with progress.show_bar(ConditionalProbability.__name__, _get_total_bytes(uncached) or None):
        output = runner.run(ConditionalProbability, job_context, tasks, range_count)
    new_entries = {
        planned.count_key: _make_term_count_entry(counts)
        for planned, counts in _merge_by_partition(uncached, output)
    }
    cache.put(new_entries, plan.permissions)
    return [msgspec.convert(part, TotalsPart) for key, part in sorted(output) if key[0] == TERMS_KEY]


def _counts_in_single_pass(context: RunContext, plan: TrainingPlan) -> bool:
    """Whether ClassPrior counts the terms too, which saves a read where jobs run one at a time."""
    return context.runner.runs_jobs_sequentially and plan.existing_version is None


def _make_term_count_entry(counts: SplitCounts) -> SplitCounts:
    return SplitCounts(RowStatistics(counts.row_statistics.class_counts), counts.segments)


def _sum_by_class(values: Iterable[tuple[str, int]], label_renames: dict[str, str]) -> Counter[str]:
    sums = Counter[str]()
    for label, value in values:
        sums[label_renames.get(label, label)] += value
    return sums


def _get_total_bytes(partitions: Sequence[PlannedPartition]) -> int:
    return sum(file.size for planned in partitions for file in planned.partition.files)


def _assign_splits(
    runner: Runner,
    plan: TrainingPlan,
    partitions: Sequence[PlannedPartition],
    sample_size: SampleSize | None,
    count_keys: set[str],
) -> list[list[SplitTask]]:
    """Return each mapper's tasks. Terms are counted only in the `partitions` with one of `count_keys`."""
    tasks: list[SplitTask] = []
    request = ColumnRequest(plan.spec.schema, labelled=True)
    for planned in partitions:
        spec = plan.spec if planned.count_key in count_keys else None
        for split in planned.partition.splits:
            tasks.append(SplitTask(len(tasks), runner.stage_split(split), request, sample_size, spec))
    return runner.partition_tasks(tasks, [task.split.size for task in tasks])


def _merge_by_partition(
    partitions: Sequence[PlannedPartition], output: JobOutput
) -> Iterator[tuple[PlannedPartition, SplitCounts]]:
    """Merge the counts of each partition's splits, numbering rejected lines from the start of the file."""
    ordered = (msgspec.convert(counts, SplitCounts) for key, counts in sorted(output) if key[0] == SPLIT_KEY)
    for planned in partitions:
        splits = planned.partition.splits
        split_counts = [next(ordered) for _ in splits]
        split_statistics = [counts.row_statistics for counts in split_counts]
        offsets = compute_line_offsets(splits, [statistics.lines_read for statistics in split_statistics])
        for statistics, offset in zip(split_statistics, offsets, strict=True):
            statistics.rejections = [file.with_line_offset(offset) for file in statistics.rejections]
        segments = [segment for counts in split_counts for segment in counts.segments]
        yield planned, SplitCounts(RowStatistics.merge(split_statistics), segments)


def _select_cached_segments(
    context: RunContext, plan: TrainingPlan, cached_entries: dict[str, SplitCounts]
) -> tuple[list[str], list[str]]:
    """Return the segments to add and to subtract for the total of `cached_entries`.

    Those are the entries' segments or, if that is fewer bytes, the base version's totals and the difference.
    """
    segments = [segment for entry in cached_entries.values() for segment in entry.segments]
    if not cached_entries or not plan.base_version:
        return segments, []
    cache = CountCache(context.registry.path)
    base = context.registry.get_version(plan.base_version)
    base_keys = set(base.inputs.count_keys)
    removed_keys = base_keys - cached_entries.keys()
    if (
        base.manifest.spec != plan.spec
        or base.manifest.label_renames != context.settings.label_renames
        or removed_keys - cache.list_keys()
    ):
        return segments, []
    new_keys = cached_entries.keys() - base_keys
    added = base.totals_paths + [segment for key in new_keys for segment in cached_entries[key].segments]
    subtracted = [segment for entry in cache.get(removed_keys) for segment in entry.segments]
    if storage.get_total_size(added + subtracted) < storage.get_total_size(segments):
        return added, subtracted
    return segments, []


def _validate_labels(context: RunContext, statistics: RowStatistics, permissions: ReadPermissions) -> None:
    """Raise if there are too many rejected rows, too many classes or fewer than two."""
    settings = context.settings
    validate_class_count(len(statistics.class_counts))
    report_path = context.registry.path + REJECTED_SUFFIX
    validate_rejection_rate(
        statistics.rejections, statistics.row_count, settings.max_rejected, report_path, permissions
    )
    if len(statistics.class_counts) > 1:
        return
    if statistics.class_counts:
        cause = f"every row has the single class {min(statistics.class_counts)!r}, and one class is too few"
    elif statistics.zero_weight:
        cause = "every row's weight is zero"
    else:
        exclusions = describe_exclusions(
            settings, statistics.row_count, statistics.too_old, statistics.superseded
        )
        cause = exclusions or ("no row has a label" if statistics.row_count else "the input is empty")
    raise DataError(f"{context.source.description}: {cause}.")


def _validate_weights(statistics: RowStatistics, spec: FeatureSpec) -> None:
    """Raise if the row weights would be lost in the fixed-point counts' rounding, or overflow their sums."""
    if not statistics.class_weights:
        return
    weight_sum = float(sum(statistics.class_weights.values()))
    # A row has fewer terms than bytes. At unit length, their weights add up to at most the root of that.
    max_count = statistics.weighted_bytes
    if spec.weighting == "unit":
        max_count = UNIT_LENGTH * 2 * (statistics.weighted_bytes * weight_sum) ** 0.5
    counts_overflow = not spec.matrix and max_count * spec.weight_unit / WEIGHT_UNIT >= 2**63
    presence_overflows = spec.weighting == "presence" and weight_sum * 2**16 >= 2**63
    if (
        counts_overflow
        or presence_overflows
        or weight_sum < MIN_MEAN_WEIGHT * WEIGHT_UNIT * statistics.used_count
    ):
        mean = weight_sum / WEIGHT_UNIT / statistics.used_count
        raise DataError(
            f"The weights in column {spec.schema.weight!r} average {mean:.3g}, which is too far from 1 for "
            "fixed-point counts. Divide them all by that."
        )
