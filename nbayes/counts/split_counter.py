"""The counting jobs' shared map step: one pass over a split makes its row statistics, sample and segments."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from nbayes import storage
from nbayes.config.resources import Resources
from nbayes.counts.counter import TermCounter
from nbayes.counts.labels import LabelEncoder
from nbayes.counts.sample import Sampler, SampleSize
from nbayes.counts.segments import iter_blocks, write_segment
from nbayes.features.terms import FeatureSpec
from nbayes.readers.rejections import RejectionFile, RejectionLog
from nbayes.readers.split_reader import read_split
from nbayes.readers.splits import Split
from nbayes.runtime.parallel import ThreadSafeIterator, map_concurrently, map_with_thread_budget
from nbayes.schema.batch import Rows, RowStatus
from nbayes.schema.definition import MAX_CLASSES, ColumnRequest

MIN_BYTES_PER_THREAD = 1 << 20  # of input


class RowStatistics(
    msgspec.Struct,
    rename={
        "class_counts": "documents",
        "sample_paths": "samples",
        "label_overrides": "corrections",
        "zero_weight": "weightless",
        "class_weights": "weights",
    },
):
    """The numbers of labelled rows that were used or excluded, and the paths of their sample."""

    class_counts: dict[str, int] = {}  # the rows used, by class
    unlabelled: int = 0
    superseded: int = 0  # by a newer row with the same key
    lines_read: int = 0
    rejections: list[RejectionFile] = []
    sample_paths: list[str] = []
    too_old: int = 0  # for `window_days`, by their time column
    label_overrides: int = 0
    zero_weight: int = 0
    class_weights: dict[str, int] = {}  # the sum of row weights by class, if rows have weights
    weighted_bytes: float = 0.0  # Σ row weight × row size, which bounds the counts

    @property
    def used_count(self) -> int:
        return sum(self.class_counts.values())

    @property
    def rejected_count(self) -> int:
        return sum(file.rejected_count for file in self.rejections)

    @property
    def skipped_count(self) -> int:
        return sum(file.skipped_count for file in self.rejections)

    @property
    def row_count(self) -> int:
        excluded = self.unlabelled + self.superseded + self.too_old + self.label_overrides + self.zero_weight
        return self.used_count + excluded + self.rejected_count

    @classmethod
    def merge(cls, parts: Sequence["RowStatistics"]) -> "RowStatistics":
        class_counts = Counter[str]()
        class_weights = Counter[str]()
        for part in parts:
            class_counts.update(part.class_counts)
            class_weights.update(part.class_weights)
        return cls(
            class_counts=dict(class_counts),
            unlabelled=sum(part.unlabelled for part in parts),
            superseded=sum(part.superseded for part in parts),
            lines_read=max((part.lines_read for part in parts), default=0),
            rejections=[file for part in parts for file in part.rejections],
            sample_paths=[path for part in parts for path in part.sample_paths],
            too_old=sum(part.too_old for part in parts),
            label_overrides=sum(part.label_overrides for part in parts),
            zero_weight=sum(part.zero_weight for part in parts),
            class_weights=dict(class_weights),
            weighted_bytes=sum(part.weighted_bytes for part in parts),
        )


class SplitTask(msgspec.Struct, frozen=True):
    """A split for a mapper to read, and whether to draw its sample and count its terms."""

    index: int  # among all the job's splits
    split: Split
    request: ColumnRequest
    sample_size: SampleSize | None  # None to draw no sample
    spec: FeatureSpec | None  # None to count no terms


class SplitCounts(msgspec.Struct):
    """The result of counting a split or a whole source."""

    row_statistics: RowStatistics = msgspec.field(name="survey")
    segments: list[str] = msgspec.field(name="runs")  # paths


def count_splits(tasks: Sequence[SplitTask], resources: Resources) -> list[tuple[int, SplitCounts]]:
    """Return each task's index and counts. With fewer splits than threads, several threads count each."""
    directory = resources.scratch_directory
    thread_memory_bytes = resources.memory_bytes // resources.thread_count

    def count_split(task: SplitTask, max_threads: int) -> tuple[int, SplitCounts]:
        thread_count = min(max_threads, task.split.size // MIN_BYTES_PER_THREAD + 1)
        reader_statistics = RowStatistics()
        with RejectionLog(directory, task.split.files) as rejection_log:
            batches = ThreadSafeIterator(read_usable_rows(task, reader_statistics, rejection_log))
            results = map_concurrently(
                lambda _: _count_rows(batches, task, directory, thread_memory_bytes),
                range(thread_count),
                thread_count,
            )
        reader_statistics.rejections = rejection_log.written_files
        statistics = RowStatistics.merge([reader_statistics, *(result.row_statistics for result in results)])
        return task.index, SplitCounts(statistics, [path for result in results for path in result.segments])

    return map_with_thread_budget(count_split, tasks, resources.thread_count)


def read_usable_rows(
    task: SplitTask, statistics: RowStatistics, rejection_log: RejectionLog
) -> Iterator[Rows]:
    """Yield the rows to count, and record the others in `statistics` and `rejection_log`."""
    for batch in read_split(task.split, task.request):
        rejection_log.add(batch)
        statistics.lines_read = batch.lines_read
        is_usable = batch.rows.labels.lengths > 0
        # Rows that are excluded for another reason have an empty label too.
        statistics.unlabelled += int((~is_usable).sum()) - len(batch.rejected) - len(batch.summary_rows)
        if batch.statuses is not None:
            status_counts = np.bincount(batch.statuses, minlength=len(RowStatus)).tolist()
            statistics.superseded += status_counts[RowStatus.SUPERSEDED]
            statistics.too_old += status_counts[RowStatus.TOO_OLD]
            statistics.label_overrides += status_counts[RowStatus.CORRECTION]
            statistics.unlabelled -= sum(status_counts[RowStatus.SUPERSEDED : RowStatus.BAD_TIME])
        if (weights := batch.rows.weights) is not None:
            statistics.zero_weight += int((is_usable & (weights == 0)).sum())
            is_usable &= weights > 0
            statistics.weighted_bytes += float((weights * (batch.rows.sizes + 1.0))[is_usable].sum())
        if is_usable.any():
            yield batch.rows if is_usable.all() else batch.rows[is_usable]


def _count_rows(batches: Iterable[Rows], task: SplitTask, directory: str, memory_bytes: int) -> SplitCounts:
    """Count `batches` in one thread, spilling a segment to `directory` whenever the counter is full."""
    encoder = LabelEncoder()
    sampler = Sampler(task.sample_size) if task.sample_size else None
    counter = None
    segment_paths = []
    class_counts = np.zeros(MAX_CLASSES, np.int64)
    class_weights = np.zeros(MAX_CLASSES if task.request.schema.weight else 0, np.int64)

    def spill_counts(counter: TermCounter) -> None:
        labels, class_ranks = encoder.sort()
        segment_paths.append(storage.make_unique_path(directory, ".segment"))
        write_segment(segment_paths[-1], labels, [iter_blocks(counter.to_counts(class_ranks))])

    for rows in batches:
        classes = encoder.encode(rows.labels)
        batch_counts = np.bincount(classes)
        class_counts[: len(batch_counts)] += batch_counts
        if rows.weights is not None:
            np.add.at(class_weights, classes, rows.weights)
        if sampler:
            sampler.add_rows(rows)
        if task.spec:
            counter = counter or TermCounter(task.spec, memory_bytes, task.split.size)
            counter.add(rows, classes)
            if counter.is_full:
                spill_counts(counter)
                counter = None
    if counter:
        spill_counts(counter)
    labels = encoder.names
    statistics = RowStatistics(
        class_counts=dict(zip(labels, class_counts[: len(labels)].tolist(), strict=True)),
        class_weights=dict(zip(labels, class_weights[: len(labels)].tolist(), strict=False)),
    )
    if sampler and labels:
        statistics.sample_paths = [storage.make_unique_path(directory, ".sample")]
        sampler.write(statistics.sample_paths[0])
    return SplitCounts(statistics, segment_paths)
