"""Looking up rows' terms in the model's vocabulary, which all shards share, for their ids and values.

A term's id is its index among the sorted term hashes. As those are uniformly distributed, a table with one
bucket per term leads to within four positions of nearly any of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from nbayes.features.terms import Terms
from nbayes.native import F32, U32, U64, OutF32, OutU32, inline, kernel, to_int64
from nbayes.native.hashing import ONE, PREFETCH_DISTANCE
from nbayes.native.intrinsics import count_trailing_zeros, match_words, prefetch
from nbayes.storage.blocks import BlockFile, BlockInfo

UNKNOWN_TERM = 0xFFFFFFFF
SIMD_WIDTH = 4  # the number of hashes that are compared at once
HALF_WORD_BITS = np.uint64(32)

LoadedRange = TypeVar("LoadedRange")


class RangeLoader(ABC, Generic[LoadedRange]):
    """A dictionary file, loaded once and shared if it fits, or else a range at a time on every iteration."""

    def __init__(self, file: BlockFile, memory_bytes: int, thread_count: int) -> None:
        self.is_resident = self.fits_in_memory(file, memory_bytes)
        self.file = file if self.is_resident else file.ensure_local()
        self._ranges: list[tuple[range, int]] = []  # block indices, and the id of their first term
        first_block = first_term = term_count = range_bytes = 0
        for index, info in enumerate(file.blocks):
            block_bytes = self.get_loaded_size(info)
            if (
                not self.is_resident
                and range_bytes
                and range_bytes + block_bytes > memory_bytes // thread_count
            ):
                self._ranges.append((range(first_block, index), first_term))
                first_block = index
                first_term = term_count
                range_bytes = 0
            range_bytes += block_bytes
            term_count += info.tag
        self._ranges.append((range(first_block, len(file)), first_term))
        self._loaded = [self.load(*self._ranges[0])] if self.is_resident else []

    def __iter__(self) -> Iterator[LoadedRange]:
        return iter(self._loaded) if self.is_resident else starmap(self.load, self._ranges)

    @classmethod
    def fits_in_memory(cls, file: BlockFile, memory_bytes: int) -> bool:
        return sum(map(cls.get_loaded_size, file.blocks)) <= memory_bytes

    @staticmethod
    @abstractmethod
    def get_loaded_size(info: BlockInfo) -> int:
        """Return the bytes that a block takes once loaded. Its tag is its number of terms."""

    @abstractmethod
    def load(self, block_indices: range, first_term: int) -> LoadedRange:
        """Return these blocks, ready for use. `first_term` is the id of their first term."""


class EncodedTerms(NamedTuple):
    """Rows' terms after the look-up, in CSR form: row r has those from `offsets[r]` to `offsets[r + 1]`."""

    offsets: np.ndarray
    groups: np.ndarray
    term_ids: np.ndarray  # UNKNOWN_TERM for a term that the model lacks
    values: np.ndarray  # 0 for such a term

    @property
    def row_indices(self) -> np.ndarray:
        """The row of each term."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


class VocabularyRange(NamedTuple):
    """A loaded range of the vocabulary."""

    first_term: int
    hashes: np.ndarray  # sorted, and padded with SIMD_WIDTH times the maximum value
    scales: np.ndarray  # by term, if the method has any
    bucket_starts: np.ndarray  # indices into `hashes`

    @classmethod
    def from_hashes(cls, hashes: np.ndarray, scales: np.ndarray, first_term: int = 0) -> "VocabularyRange":
        """Return an index of the sorted `hashes`, which end with SIMD_WIDTH spare elements."""
        hashes[-SIMD_WIDTH:] = np.iinfo(np.uint64).max
        bucket_starts = np.zeros(len(hashes) - SIMD_WIDTH + 2, np.uint32)
        _fill_bucket_starts(hashes, bucket_starts)
        return cls(first_term, hashes, scales, bucket_starts)


class TermIndex(RangeLoader[VocabularyRange]):
    """The vocabulary file, in which terms are looked up by hash."""

    @staticmethod
    def get_loaded_size(info: BlockInfo) -> int:
        return info.size + 4 * info.tag

    def load(self, block_indices: range, first_term: int) -> VocabularyRange:
        infos = self.file.blocks[block_indices.start : block_indices.stop]
        term_count = sum(info.tag for info in infos)
        has_scales = any(info.arrays["scales"][1][0] for info in infos)
        hashes = np.empty(term_count + SIMD_WIDTH, np.uint64)
        scales = np.empty(term_count if has_scales else 0, np.float32)
        start = 0
        for block, count in self.file.iter_tagged(block_indices):
            hashes[start : start + count] = block["fingerprints"]
            scales[start : start + count] = block["scales"]
            start += count
        return VocabularyRange.from_hashes(hashes, scales, first_term)


def look_up_terms(ranges: Iterable[VocabularyRange], terms: Terms) -> EncodedTerms:
    """Return the ids of `terms`, and their values: the term's weight in the row times its scale."""
    term_ids = np.full(len(terms), UNKNOWN_TERM, np.uint32)
    values = np.zeros(len(terms), np.float32)
    for loaded in ranges:
        _look_up_hashes(terms.hashes, terms.weights, *loaded, np.empty_like(term_ids), term_ids, values)
        del loaded  # before the next range is loaded
    return EncodedTerms(terms.offsets, terms.groups, term_ids, values)


@inline
def _compute_bucket_mapping(hashes: np.ndarray) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Return the lowest hash, the span of the high 32 bits, and the fixed-point bucket density."""
    term_count = len(hashes) - SIMD_WIDTH
    span = ((hashes[max(term_count - 1, 0)] - hashes[0]) >> HALF_WORD_BITS) + ONE
    return hashes[0], span, (np.uint64(term_count) << HALF_WORD_BITS) // span


@inline
def _compute_bucket(key: np.uint64, lowest: np.uint64, span: np.uint64, factor: np.uint64) -> np.uint64:
    """Return the bucket of a hash. One outside the range gets one of the last buckets."""
    return (min((key - lowest) >> HALF_WORD_BITS, span) * factor) >> HALF_WORD_BITS


@kernel
def _fill_bucket_starts(hashes: U64, bucket_starts: OutU32) -> None:
    lowest, span, factor = _compute_bucket_mapping(hashes)
    for term in range(len(hashes) - SIMD_WIDTH):
        bucket_starts[_compute_bucket(hashes[term], lowest, span, factor) + ONE] += 1
    start = 0
    for bucket in range(len(bucket_starts)):
        start += bucket_starts[bucket]
        bucket_starts[bucket] = start


@kernel
def _look_up_hashes(
    keys: U64,
    weights: U32,
    first_term: int,
    hashes: U64,
    scales: F32,
    bucket_starts: U32,
    positions: OutU32,
    term_ids: OutU32,
    values: OutF32,
) -> None:
    """Find each key's id and value. Each loop has one random memory access, so that cache misses overlap."""
    term_count = len(hashes) - SIMD_WIDTH
    last = len(keys) - 1
    lowest, span, factor = _compute_bucket_mapping(hashes)
    for index in range(len(keys)):
        upcoming_key = keys[np.uint64(min(index + PREFETCH_DISTANCE, last))]
        prefetch(bucket_starts, _compute_bucket(upcoming_key, lowest, span, factor))
        positions[index] = bucket_starts[_compute_bucket(keys[index], lowest, span, factor)]
    for index in range(len(keys)):
        upcoming = to_int64(positions[np.uint64(min(index + PREFETCH_DISTANCE, last))])
        prefetch(hashes, upcoming)
        prefetch(hashes, upcoming + SIMD_WIDTH - 1)
        position = to_int64(positions[index])
        while hashes[np.uint64(position + SIMD_WIDTH - 1)] < keys[index]:
            position += SIMD_WIDTH
        matches = match_words(hashes, position, keys[index])
        positions[index] = (
            min(position + count_trailing_zeros(matches), term_count) if matches else term_count
        )
    for index in range(len(keys)):
        prefetch(
            scales,
            positions[np.uint64(min(index + PREFETCH_DISTANCE, last))] if len(scales) else np.uint32(0),
        )
        if positions[index] < term_count:
            scale = scales[positions[index]] if len(scales) else np.float32(1)
            term_ids[index] = first_term + positions[index]
            values[index] = scale * weights[index] if len(weights) else scale
