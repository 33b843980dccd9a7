"""The ConditionalProbability job."""

import tempfile
from collections.abc import Iterator
from typing import Any

import msgspec

from nbayes.counts.labels import validate_class_count
from nbayes.counts.segments import ALL_HASHES, HashRange, SegmentSum, open_with_bounded_fan_in
from nbayes.counts.split_counter import SplitTask, count_splits
from nbayes.counts.totals import SegmentPaths, TotalsPart, write_totals_part
from nbayes.features.terms import FeatureSpec
from nbayes.jobs.base import SPLIT_KEY, Job
from nbayes.runtime.process import release_memory

TERMS_KEY = "terms"


class CountContext(msgspec.Struct):
    spec: FeatureSpec
    range_count: int  # the number of hash ranges, each of which becomes a part of the totals
    cached_labels: list[str]  # the classes that remain in the signed sum of the cached segments
    label_renames: dict[str, str]  # applied to the totals; segments keep the original labels


class CountTask(msgspec.Struct):
    splits: list[SplitTask]
    cached_paths: SegmentPaths = msgspec.field(default_factory=SegmentPaths)


class ConditionalProbability(Job[CountContext]):
    """Counts each term in each class, and over all classes.

    map     CountTask → [TERMS_KEY, range index]: SegmentPaths, new and cached
                        [SPLIT_KEY, split index]: SplitCounts
    reduce  [TERMS_KEY, range index]: TotalsPart, the sum of the segments over that hash range
            [SPLIT_KEY, split index]: unchanged
    """

    CONTEXT = CountContext
    KEYS_PER_REDUCER = 1

    def mapper(self, _: None, value: Any) -> Iterator[tuple[Any, Any]]:
        task = msgspec.convert(value, CountTask)
        paths = task.cached_paths
        for split_index, counts in count_splits(task.splits, self.resources):
            paths.new += counts.segments
            yield [SPLIT_KEY, split_index], counts
        for range_index in range(self.context.range_count):
            yield [TERMS_KEY, range_index], paths

    def reducer(self, key: list[Any], values: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
        if key[0] == SPLIT_KEY:
            yield key, next(values)
            return
        paths = SegmentPaths()
        for mapper_paths in msgspec.convert(list(values), list[SegmentPaths]):
            paths.new += mapper_paths.new
            paths.stored += mapper_paths.stored
            paths.subtracted += mapper_paths.subtracted
        yield key, self._sum_segments(paths, ALL_HASHES.split(self.context.range_count)[key[1]])

    def _sum_segments(self, paths: SegmentPaths, hash_range: HashRange) -> TotalsPart:
        release_memory()
        resources = self.resources
        renames = self.context.label_renames
        with tempfile.TemporaryDirectory(prefix="nbayes-") as temporary_directory:
            new, stored, subtracted = open_with_bounded_fan_in(
                [(paths.new, 1), (paths.stored, 1), (paths.subtracted, -1)],
                hash_range,
                temporary_directory=temporary_directory,
                thread_count=resources.thread_count,
                memory_bytes=resources.memory_bytes,
            )
            original_labels = set(self.context.cached_labels).union(*(segment.labels for segment in new))
            labels = sorted({renames.get(label, label) for label in original_labels})
            validate_class_count(len(labels))
            segment_sum = SegmentSum(
                new + stored + subtracted,
                labels,
                memory_bytes=resources.memory_bytes // resources.thread_count,
                new_names=renames,
            )
            return write_totals_part(segment_sum, hash_range, self.context.spec, resources)
