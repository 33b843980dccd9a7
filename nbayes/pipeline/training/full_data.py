"""The jobs with which tuning reads more of the training data than the sample has."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace as replace_fields

from nbayes import storage
from nbayes.counts.bucketed_sample import Bucketing, read_bucket
from nbayes.counts.matrix import HASHES_ARRAY, CountMatrix
from nbayes.counts.sample import Sample
from nbayes.counts.segments import ALL_HASHES, open_segment_sum
from nbayes.counts.split_counter import SplitTask
from nbayes.counts.totals import TotalsPart
from nbayes.jobs.sample_rows import SampleInput, SampleRows
from nbayes.jobs.select_terms import SelectTerms, TermSelection
from nbayes.pipeline.context import RunContext
from nbayes.pipeline.training.count import ClassCounts
from nbayes.pipeline.training.count_cache import CountCache
from nbayes.pipeline.training.plan import TrainingPlan
from nbayes.runners.base import Runner
from nbayes.schema.definition import ColumnRequest
from nbayes.storage.blocks import BlockFile, write_block


@dataclass(frozen=True)
class FullDataReader:
    """Implements `FullData` for one training run."""

    context: RunContext
    plan: TrainingPlan
    class_counts: ClassCounts
    totals: list[TotalsPart]
    totals_runner: Runner  # for the jobs that read the totals

    def select_terms(self, term_hashes: np.ndarray) -> list[str]:
        """Return the paths of segments that hold the totals of the sorted `term_hashes`."""
        if not len(term_hashes):
            return []
        hashes_path = storage.make_unique_path(self.context.work_directory, ".terms")
        write_block(hashes_path, {HASHES_ARRAY: term_hashes})
        return self._run_select_terms(TermSelection(hashes_path=self.totals_runner.stage_file(hashes_path)))

    def read_frequent_terms(self, max_entries: int) -> tuple[CountMatrix, int]:
        histogram = np.sum([part.entry_histogram for part in self.totals], axis=0)
        # Element k is the number of entries that a minimum frequency of 2^k would select.
        entries_at_or_above = np.cumsum(histogram[::-1])[::-1]
        min_frequency = 2 ** max(1, int(np.count_nonzero(entries_at_or_above > max_entries)))
        paths = self._run_select_terms(TermSelection(min_frequency=min_frequency))
        labels = list(self.class_counts.row_statistics.class_counts)
        return open_segment_sum(paths, labels).read(ALL_HASHES), min_frequency

    def open_buckets(self, bucketing: Bucketing) -> Callable[[int], Sample]:
        sample = self.class_counts.sample
        if bucketing.threshold <= sample.threshold:
            rows_by_bucket = bucketing.partition_rows(sample)
            return lambda index: sample[rows_by_bucket[index]]
        inputs, sizes = zip(*self._list_sample_inputs(bucketing.threshold), strict=True)
        runner = self.context.runner.select_runner_for_size(sum(sizes))
        staged = [
            runner.stage_file(source)
            if isinstance(source, str)
            else replace_fields(source, split=runner.stage_split(source.split))
            for source in inputs
        ]
        output = runner.run(SampleRows, bucketing, runner.partition_tasks(staged, sizes))
        files = storage.map_files(lambda path: BlockFile(path).ensure_local(), [path for _, path in output])
        return partial(
            read_bucket, list(files), self.class_counts.sample_size.max_bytes, self.class_counts.label_renames
        )

    def _run_select_terms(self, selection: TermSelection) -> list[str]:
        return [path for _, path in self.totals_runner.run(SelectTerms, selection, self.totals)]

    def _list_sample_inputs(self, threshold: int) -> Iterator[tuple[SampleInput, int]]:
        """Yield (input, size) for each partition's cached samples or, below `threshold`, its splits."""
        partitions = self.plan.partitions
        request = ColumnRequest(self.plan.spec.schema, labelled=True)
        entries = CountCache(self.context.registry.path).get(
            planned.row_statistics_key for planned in partitions
        )
        paths = [path for entry in entries for path in entry.row_statistics.sample_paths]
        files = dict(zip(paths, storage.map_files(BlockFile, paths), strict=True))
        for planned, entry in zip(partitions, entries, strict=True):
            sample_paths = entry.row_statistics.sample_paths
            if all(files[path].meta["threshold"] >= threshold for path in sample_paths):
                for path in sample_paths:
                    yield path, sum(info.size for info in files[path].blocks if info.tag <= threshold)
            else:
                for split in planned.partition.splits:
                    yield SplitTask(0, split, request, None, None), split.size
