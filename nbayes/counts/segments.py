"""Segments: immutable files of counts, sorted by term hash and readable one hash range at a time."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from nbayes import storage
from nbayes.counts.matrix import (
    EMPTY_COUNTS,
    HASHES_ARRAY,
    CountMatrix,
    slice_block_by_hash,
    sum_count_blocks,
)
from nbayes.runtime.parallel import map_ordered
from nbayes.storage.blocks import Block, BlockFile, write_blocks

Result = TypeVar("Result")

BLOCK_ENTRIES = 1 << 15  # nonzero entries in a block
CHUNK_ENTRIES = (
    1 << 19
)  # nonzero entries in a chunk, which is merged at once; more if there are many segments
MERGE_BYTES_PER_ENTRY = 128
MAX_FAN_IN = 64  # With more segments than this, a chunk would use too little of each block that it reads.


class HashRange(NamedTuple):
    """The term hashes in [low, high)."""

    low: int = 0
    high: int = 1 << 64

    def split(self, range_count: int) -> list["HashRange"]:
        """Return `range_count` consecutive ranges of equal width that cover this one."""
        edges = [self.low + (self.high - self.low) * index // range_count for index in range(range_count + 1)]
        return [HashRange(low, high) for low, high in itertools.pairwise(edges)]


ALL_HASHES = HashRange()


class BlockTag(NamedTuple):
    """A block's metadata in a segment's footer."""

    first_hash: int
    last_hash: int
    entry_count: int


TaggedBlocks = list[tuple[Block, BlockTag]]


class Segment:
    """Reads one segment, which a sum adds or subtracts according to its `sign`."""

    def __init__(self, path: str, sign: int = 1, prefetch_range: HashRange | None = None) -> None:
        """Open a segment. A merge makes many small reads, so a remote `prefetch_range` is copied first."""
        self.sign = sign
        self._set_file(BlockFile(path))
        if prefetch_range and not storage.is_local(path):
            self._set_file(self._file.ensure_local(self._find_blocks(prefetch_range)))

    def _set_file(self, file: BlockFile) -> None:
        self._file = file
        self._tags = [BlockTag(*info.tag) for info in file.blocks]
        self.labels: list[str] = file.meta["labels"]

    def _find_blocks(self, hash_range: HashRange) -> range:
        start = bisect.bisect_left(self._tags, hash_range.low, key=lambda tag: tag.last_hash)
        return range(start, bisect.bisect_left(self._tags, hash_range.high, key=lambda tag: tag.first_hash))

    def count_entries(self, hash_range: HashRange = ALL_HASHES) -> int:
        """Return an upper bound on the number of nonzero entries in `hash_range`."""
        return sum(self._tags[index].entry_count for index in self._find_blocks(hash_range))

    def read(self, hash_range: HashRange) -> list[Block]:
        """Return the blocks that overlap `hash_range`, sliced to it."""
        low, high = hash_range
        indices = self._find_blocks(hash_range)
        return [
            block if low <= tag.first_hash and tag.last_hash < high else slice_block_by_hash(block, low, high)
            for block, tag in zip(
                self._file.read(indices)[1], self._tags[indices.start : indices.stop], strict=True
            )
        ]


class SegmentSum:
    """The signed sum of several segments, computed one hash range at a time."""

    def __init__(
        self,
        segments: Sequence[Segment],
        labels: Sequence[str] | None = None,
        memory_bytes: int = 1 << 30,
        new_names: Mapping[str, str] | None = None,
    ) -> None:
        """Index classes by `labels`, which must include every class that doesn't cancel out.

        `new_names` renames the segments' classes, and `memory_bytes` is the budget of one thread.
        """
        self._segments = segments
        self._chunk_entries = max(
            CHUNK_ENTRIES, min(len(segments) * BLOCK_ENTRIES, memory_bytes // MERGE_BYTES_PER_ENTRY)
        )
        renamed_labels = [
            [(new_names or {}).get(label, label) for label in segment.labels] for segment in segments
        ]
        self._has_renames = renamed_labels != [segment.labels for segment in segments]
        label_union = sorted(set(labels or ()).union(*renamed_labels))
        self.labels = label_union if labels is None else list(labels)
        self._segment_mappings = [make_class_mapping(names, label_union) for names in renamed_labels]
        self._union_mapping = make_class_mapping(label_union, self.labels)

    def read(self, hash_range: HashRange = ALL_HASHES) -> CountMatrix:
        """Return the summed counts of the terms in `hash_range`."""
        blocks = []
        signs = []
        for segment, mapping in zip(self._segments, self._segment_mappings, strict=True):
            for block in segment.read(hash_range):
                blocks.append(block if mapping is None else {**block, "classes": mapping[block["classes"]]})
                signs.append(segment.sign)
        if not blocks:
            return EMPTY_COUNTS
        # The parts of one total are disjoint and need no merge, unless renames repeat or reorder classes.
        can_concatenate = min(signs) == 1 and not self._has_renames and _are_disjoint_and_sorted(blocks)
        counts = CountMatrix.from_blocks(blocks) if can_concatenate else sum_count_blocks(blocks, signs)
        return remap_classes(counts, self._union_mapping)

    def count_entries(self, hash_range: HashRange = ALL_HASHES) -> int:
        """Return an upper bound on the number of nonzero entries in `hash_range`."""
        return sum(segment.count_entries(hash_range) for segment in self._segments)

    def plan_read_ranges(self, hash_range: HashRange = ALL_HASHES) -> list[HashRange]:
        """Return `hash_range` split into chunks that can each be read at once. Hashes are uniform."""
        return hash_range.split(self.count_entries(hash_range) // self._chunk_entries + 1)

    def map(
        self, function: Callable[[CountMatrix], Result], thread_count: int, hash_range: HashRange = ALL_HASHES
    ) -> Iterator[Result]:
        """Yield `function` of each chunk of `hash_range`, in order."""
        return map_ordered(
            lambda chunk_range: function(self.read(chunk_range)),
            self.plan_read_ranges(hash_range),
            thread_count,
        )


def open_segment_sum(paths: Iterable[str], labels: Sequence[str] | None = None) -> SegmentSum:
    """Return the sum of the segments at `paths`, with classes indexed by `labels` or by all of theirs."""
    return SegmentSum(storage.map_files(Segment, list(paths)), labels)


def split_into_blocks(counts: CountMatrix) -> TaggedBlocks:
    """Return `iter_blocks` as a list, so that the calling thread does the encoding."""
    return list(iter_blocks(counts))


def iter_blocks(counts: CountMatrix) -> Iterator[tuple[Block, BlockTag]]:
    """Yield `counts` as a segment's blocks, with their tags."""
    boundaries = np.searchsorted(counts.offsets, np.arange(0, len(counts.counts), BLOCK_ENTRIES)).tolist()
    for start, stop in itertools.pairwise(sorted({*boundaries, len(counts)})):
        part = counts[start:stop]
        yield part.to_block(), BlockTag(int(part.hashes[0]), int(part.hashes[-1]), len(part.counts))


def write_segment(
    path: str, labels: Sequence[str], chunks: Iterable[Iterable[tuple[Block, BlockTag]]]
) -> None:
    """Write a segment from `chunks` of tagged blocks, which must be in hash order."""
    with write_blocks(path, labels=labels) as writer:
        for blocks in chunks:
            writer.extend(blocks)


def open_with_bounded_fan_in(
    groups: Sequence[tuple[Sequence[str], int]],
    hash_range: HashRange,
    *,
    temporary_directory: str,
    thread_count: int,
    memory_bytes: int,
) -> list[list[Segment]]:
    """Return, for each (paths, sign) in `groups`, segments with the same sum over `hash_range`.

    Segments are first merged into `temporary_directory` until at most MAX_FAN_IN remain in all.
    """
    max_segments = max(1, MAX_FAN_IN // max(1, sum(bool(paths) for paths, _ in groups)))
    open_segment = partial(Segment, prefetch_range=hash_range)

    def merge_segments(paths: Sequence[str]) -> str:
        merged_path = storage.make_unique_path(temporary_directory, ".segment")
        total = SegmentSum(storage.map_files(open_segment, paths), memory_bytes=memory_bytes // thread_count)
        write_segment(merged_path, total.labels, total.map(split_into_blocks, thread_count, hash_range))
        for path in paths:
            if path.startswith(temporary_directory):
                storage.remove(path)
        return merged_path

    segments_by_group = []
    for paths, sign in groups:
        while len(paths) > max_segments:
            merge_count = min(MAX_FAN_IN, len(paths) - max_segments + 1)
            paths = [*paths[merge_count:], merge_segments(paths[:merge_count])]
        segments_by_group.append(storage.map_files(partial(open_segment, sign=sign), paths))
    return segments_by_group


def _are_disjoint_and_sorted(blocks: Sequence[Block]) -> bool:
    block_hashes = [block[HASHES_ARRAY] for block in blocks if len(block[HASHES_ARRAY])]
    return all(previous[-1] < following[0] for previous, following in itertools.pairwise(block_hashes))


def make_class_mapping(old_labels: Sequence[str], new_labels: Sequence[str]) -> np.ndarray | None:
    """Return each old label's index in `new_labels`, with 0 for absent ones, or None if they are equal."""
    if old_labels == new_labels:
        return None
    indices = {label: index for index, label in enumerate(new_labels)}
    return np.array([indices.get(label, 0) for label in old_labels], np.uint16)


def remap_classes(counts: CountMatrix, mapping: np.ndarray | None) -> CountMatrix:
    """Return `counts` with its class indices translated by a `mapping` from `make_class_mapping`."""
    return counts if mapping is None else replace(counts, classes=mapping[counts.classes])
