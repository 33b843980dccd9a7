"""The SampleRows job, which draws a larger sample than the cached one."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from nbayes.counts.bucketed_sample import Bucketing, write_buckets
from nbayes.counts.sample import Sample, read_sample_blocks
from nbayes.counts.split_counter import RowStatistics, SplitTask, read_usable_rows
from nbayes.jobs.base import Job
from nbayes.readers.rejections import RejectionLog
from nbayes.runtime.parallel import map_concurrently

# A split to read again, or the path of a cached sample that has all the rows required of its split.
SampleInput = SplitTask | str


class SampleRows(Job[Bucketing]):
    """Selects the rows whose hash is below a threshold, and distributes them into buckets.

    map  a list of SampleInput → None: the path of a file with one block per bucket
    """

    CONTEXT = Bucketing

    def mapper(self, _: None, value: Any) -> Iterator[tuple[None, str]]:
        inputs = msgspec.convert(value, list[SampleInput])
        thread_count = self.resources.thread_count
        groups = [inputs[start::thread_count] for start in range(thread_count)]
        for paths in map_concurrently(self._write_buckets, groups, thread_count):
            for path in paths:
                yield None, path

    def _write_buckets(self, inputs: Sequence[SampleInput]) -> list[str]:
        chunks = (chunk for source in inputs for chunk in self._read_chunks(source))
        return list(write_buckets(chunks, self.context, self.resources.scratch_directory))

    def _read_chunks(self, source: SampleInput) -> Iterator[Sample]:
        if isinstance(source, str):
            yield from map(Sample.from_block, read_sample_blocks(source, self.context.threshold)[1])
            return
        # ClassPrior has already reported the rows that aren't used.
        with RejectionLog(self.resources.scratch_directory, source.split.files) as rejection_log:
            yield from map(Sample.from_rows, read_usable_rows(source, RowStatistics(), rejection_log))
