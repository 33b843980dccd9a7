"""The totals: the sum of every source's segments, stored in parts by hash range, with their statistics."""

from contextlib import ExitStack
from dataclasses import replace

import msgspec
import numpy as np

from nbayes import storage
from nbayes.config.resources import Resources
from nbayes.counts.matrix import EMPTY_COUNTS, CountMatrix
from nbayes.counts.segments import HashRange, SegmentSum, TaggedBlocks, split_into_blocks
from nbayes.counts.statistics import CountStatistics
from nbayes.features.groups import get_feature_groups
from nbayes.features.terms import FeatureSpec
from nbayes.native import I64, U16, OutI64, kernel
from nbayes.storage.blocks import write_blocks

MAX_UNMERGED_STATISTICS = 64


class SegmentPaths(msgspec.Struct):
    """The paths of the segments that make up the totals."""

    new: list[str] = []
    stored: list[str] = []
    subtracted: list[str] = []


class TotalsPart(msgspec.Struct, frozen=True):
    """The totals for one hash range, as one reducer wrote them."""

    segment_path: str
    numeric_segment_path: str | None  # only the numeric columns' terms; None without such columns
    statistics_path: str  # of the other terms
    hash_range: HashRange
    # For each feature group: the number of terms that occur once, and the occurrences of all its terms.
    occurrences: list[list[int]]
    # Element k counts the entries of the terms whose frequency is in [2^k, 2^(k+1)).
    entry_histogram: list[int] = []


def write_totals_part(
    segment_sum: SegmentSum, hash_range: HashRange, spec: FeatureSpec, resources: Resources
) -> TotalsPart:
    """Write the totals and statistics of `segment_sum` over `hash_range`, and return their paths."""
    directory = resources.scratch_directory
    labels = segment_sum.labels
    segment_path = storage.make_unique_path(directory, ".segment")
    numeric_segment_path = storage.make_unique_path(directory, ".segment") if spec.schema.numeric else None
    statistics_path = storage.make_unique_path(directory, ".statistics")
    occurrences = np.zeros((2, len(get_feature_groups(spec))), np.int64)
    entry_histogram = np.zeros(64, np.int64)

    def summarize_chunk(
        counts: CountMatrix,
    ) -> tuple[list[TaggedBlocks], CountStatistics, np.ndarray, np.ndarray]:
        statistics = CountStatistics.from_counts(counts, spec, len(labels))
        chunk_occurrences = np.zeros_like(occurrences)
        frequencies = counts.frequencies.astype(np.int64, copy=False)
        chunk_histogram = np.zeros_like(entry_histogram)
        _sum_occurrences(
            counts.groups,
            frequencies,
            counts.offsets,
            chunk_occurrences[0],
            chunk_occurrences[1],
            chunk_histogram,
        )
        blocks_by_segment = [split_into_blocks(counts), split_into_blocks(statistics.numeric_counts)]
        return (
            blocks_by_segment,
            replace(statistics, numeric_counts=EMPTY_COUNTS),
            chunk_occurrences,
            chunk_histogram,
        )

    unmerged: list[CountStatistics] = []
    with ExitStack() as stack:
        paths = filter(None, (segment_path, numeric_segment_path))
        writers = [stack.enter_context(write_blocks(path, labels=labels)) for path in paths]
        chunks = segment_sum.map(summarize_chunk, resources.thread_count, hash_range)
        for blocks_by_segment, statistics, chunk_occurrences, chunk_histogram in chunks:
            entry_histogram += chunk_histogram
            occurrences += chunk_occurrences
            for writer, blocks in zip(writers, blocks_by_segment, strict=False):
                writer.extend(blocks)
            unmerged.append(statistics)
            if len(unmerged) == MAX_UNMERGED_STATISTICS:
                unmerged = [CountStatistics.merge(unmerged)]
    CountStatistics.merge(unmerged).write(statistics_path, labels)
    return TotalsPart(
        segment_path=segment_path,
        numeric_segment_path=numeric_segment_path,
        statistics_path=statistics_path,
        hash_range=hash_range,
        occurrences=occurrences.T.tolist(),
        entry_histogram=entry_histogram.tolist(),
    )


@kernel
def _sum_occurrences(
    groups: U16,
    frequencies: I64,
    offsets: I64,
    singleton_counts: OutI64,
    occurrences: OutI64,
    entry_histogram: OutI64,
) -> None:
    for term in range(len(groups)):
        singleton_counts[groups[term]] += frequencies[term] == 1
        occurrences[groups[term]] += frequencies[term]
        exponent = 0
        while frequencies[term] >> exponent > 1:
            exponent += 1
        entry_histogram[exponent] += offsets[term + 1] - offsets[term]
