"""The ClassPrior job."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from nbayes.counts.split_counter import SplitTask, count_splits
from nbayes.jobs.base import SPLIT_KEY, Job

CLASS_KEY = "class"


class ClassTask(msgspec.Struct):
    splits: list[SplitTask]
    cached_class_counts: dict[
        str, int
    ] = {}  # the row count of each class in the sources that earlier runs read


class ClassPrior(Job[None]):
    """Counts the rows of each class. It also logs rejected rows and draws the sample.

    map     ClassTask → [CLASS_KEY, label]: row count
                        [SPLIT_KEY, split index]: SplitCounts
    reduce  [CLASS_KEY, label]: the sum of the row counts
            [SPLIT_KEY, split index]: unchanged

    A split whose task has a `spec` has its terms counted in the same pass, and ConditionalProbability then
    only sums the segments. Parsing the data twice would add up to a third to the time.
    """

    CONTEXT = None

    def mapper(self, _: None, value: Any) -> Iterator[tuple[Any, Any]]:
        task = msgspec.convert(value, ClassTask)
        class_counts = Counter(task.cached_class_counts)
        for split_index, counts in count_splits(task.splits, self.resources):
            class_counts.update(counts.row_statistics.class_counts)
            yield [SPLIT_KEY, split_index], counts
        for label, row_count in class_counts.items():
            yield [CLASS_KEY, label], row_count

    def reducer(self, key: list[Any], values: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
        yield key, sum(values) if key[0] == CLASS_KEY else next(values)
