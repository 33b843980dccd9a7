"""A sample that is too large for memory, stored by ranges of row hash: an external distribution sort.

A bucket has the same rows in the same order however the input was split, and that order is random.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
import numpy as np

from nbayes import storage
from nbayes.counts.sample import Sample, Sampler, SampleSize, rename_classes
from nbayes.storage.blocks import BlockFile, write_blocks

MAX_BUFFER_BYTES = 16 << 20


class Bucketing(msgspec.Struct, frozen=True):
    """Divides the row hashes below `threshold` into `bucket_count` ranges of equal width."""

    threshold: int
    bucket_count: int

    def partition_rows(self, sample: Sample) -> list[np.ndarray]:
        """Return the indices of each bucket's rows in `sample`."""
        order = np.argsort(sample.hashes, kind="stable")
        ends = [self.threshold * (index + 1) // self.bucket_count for index in range(self.bucket_count)]
        return np.split(order, np.searchsorted(sample.hashes[order], np.array(ends, np.uint64)))[:-1]


def write_buckets(chunks: Iterable[Sample], bucketing: Bucketing, directory: str) -> Iterator[str]:
    """Write the rows of `chunks` to files that have one block per bucket, and yield the files' paths."""
    buffer: list[Sample] = []
    buffer_bytes = 0

    def flush_buffer() -> str:
        sample = Sample.concatenate(buffer)
        buffer.clear()
        path = storage.make_unique_path(directory, ".sample")
        with write_blocks(path) as writer:
            for rows in bucketing.partition_rows(sample):
                writer.add(Sample.concatenate([sample[rows]]).to_block())
        return path

    for chunk in chunks:
        # Concatenation copies the selected rows, which frees the others.
        buffer.append(Sample.concatenate([chunk[chunk.hashes < np.uint64(bucketing.threshold)]]))
        buffer_bytes += int(buffer[-1].rows.sizes.sum()) + buffer[-1].hashes.nbytes
        if buffer_bytes > MAX_BUFFER_BYTES:
            yield flush_buffer()
            buffer_bytes = 0
    if buffer:
        yield flush_buffer()


def read_bucket(
    files: Sequence[BlockFile], max_bytes: int, new_names: Mapping[str, str], index: int
) -> Sample:
    """Return the distinct rows of bucket `index` in `files`, with their classes renamed by `new_names`."""
    sampler = Sampler(SampleSize(max_rows=sys.maxsize, max_bytes=max_bytes))
    for file in files:
        sampler.add_chunk(rename_classes(Sample.from_block(file[index]), new_names))
    sample = sampler.finish()
    assert sample is not None
    return sample
