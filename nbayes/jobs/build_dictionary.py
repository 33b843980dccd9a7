"""The BuildDictionary job."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from nbayes.counts.segments import open_segment_sum
from nbayes.counts.statistics import CountStatistics
from nbayes.counts.totals import TotalsPart
from nbayes.features.terms import FeatureSpec
from nbayes.jobs.base import Job
from nbayes.model.dictionary.writer import concatenate_parts, write_dictionary_parts
from nbayes.model.methods.base import Hyperparameters, Method
from nbayes.model.methods.factory import create_method
from nbayes.model.methods.training_statistics import TrainingStatistics


class BuildContext(msgspec.Struct):
    build_id: str  # identifies the files of one dictionary
    spec: FeatureSpec
    class_counts: dict[str, int]  # in label order
    statistics_path: str
    hyperparameters: Hyperparameters
    shards: list[list[int]]  # the class indices of each shard
    row_weight_sums: list[int] | None = None  # by class, if rows have weights


class BuildDictionary(Job[BuildContext]):
    """Turns counts, which are grouped by term, into weights grouped by shard.

    map     a part of the totals → the name of the vocabulary or a shard, its part for that hash range
    reduce  a file name → the path of the whole file
    """

    CONTEXT = BuildContext

    def mapper(self, _: None, task: Any) -> Iterator[tuple[str, Any]]:
        part = msgspec.convert(task, TotalsPart)
        paths = write_dictionary_parts(
            _load_method(self.context),
            open_segment_sum([part.segment_path], list(self.context.class_counts)),
            part.hash_range,
            self.context.shards,
            self.context.build_id,
            self.resources,
        )
        for name, path in paths.items():
            yield name, [part.hash_range.low, path]

    def reducer(self, name: str, parts: Iterator[Any]) -> Iterator[tuple[str, str]]:
        yield name, concatenate_parts([path for _, path in sorted(parts)], self.resources.scratch_directory)


def _load_method(context: BuildContext) -> Method:
    labels = list(context.class_counts)
    statistics = TrainingStatistics(
        spec=context.spec,
        labels=labels,
        class_counts=np.array(list(context.class_counts.values())),
        count_statistics=CountStatistics.read(context.statistics_path, labels),
        row_weight_sums=None if context.row_weight_sums is None else np.array(context.row_weight_sums),
    )
    return create_method(statistics, context.hyperparameters)
