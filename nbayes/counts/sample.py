"""A bounded sample of the rows, chosen by a hash of their features (bottom-k sampling).

It holds every row whose hash is below a threshold, and the few lowest of each class. So it is independent of
how rows are split or ordered, samples can be merged, and a row's duplicates are all in or all out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from nbayes import storage
from nbayes.features.numeric import encode_numbers
from nbayes.native.strings import StringArray, compute_offsets
from nbayes.schema.batch import Rows
from nbayes.storage.blocks import Block, BlockFile, downcast, write_blocks

FOLD_COUNT = 5
MAX_HASH = (1 << 64) - 1
MIN_ROWS_PER_CLASS = 4
MIN_MEAN_DUPLICATES = 4  # for `expand_recurring_duplicates`
MAX_EXPANDED_ROWS = 20_000
MAX_BLOCKS = 16  # in a sample file, which gets a block for every BLOCK_ROWS or BLOCK_BYTES
BLOCK_ROWS = 1024
BLOCK_BYTES = 4 << 20
CHUNK_BYTES = 1 << 20
MAX_PENDING_CHUNKS = 128


class SampleSize(msgspec.Struct, frozen=True, rename={"max_rows": "rows", "max_bytes": "bytes"}):
    """The limits on a sample's size."""

    max_rows: int
    max_bytes: int


MAX_PENDING_SIZE = SampleSize(
    max_rows=25_000, max_bytes=8 << 20
)  # how much a sampler accepts between two prunings


@dataclass(frozen=True)
class Sample:
    """The sampled rows, sorted by hash. It has every row whose hash is below `threshold`."""

    rows: Rows  # without duplicates
    hashes: np.ndarray
    duplicate_counts: np.ndarray  # how often each row occurs in the data
    threshold: int = MAX_HASH

    def __len__(self) -> int:
        return len(self.hashes)

    def __getitem__(self, index: Any) -> "Sample":
        return Sample(self.rows[index], self.hashes[index], self.duplicate_counts[index], self.threshold)

    @property
    def is_uniform(self) -> np.ndarray:
        """A mask of the uniformly sampled rows. The others were added to represent rare classes."""
        return self.hashes < np.uint64(self.threshold)

    @property
    def weights(self) -> np.ndarray:
        """Each row's weight, summed over its duplicates."""
        return (
            self.duplicate_counts if self.rows.weights is None else self.duplicate_counts * self.rows.weights
        )

    @property
    def folds(self) -> np.ndarray:
        """Each row's fold, by its hash. Fold 0 is held out to evaluate a model."""
        return (self.hashes % np.uint64(FOLD_COUNT)).astype(np.int64)

    @property
    def is_held_out(self) -> np.ndarray:
        return self.is_uniform & (self.folds == 0)

    @classmethod
    def concatenate(cls, parts: Sequence["Sample"]) -> "Sample":
        """Return the concatenation of `parts`, with their rows packed into new memory."""
        return cls(
            rows=Rows.concatenate([part.rows for part in parts]),
            hashes=np.concatenate([part.hashes for part in parts]),
            duplicate_counts=np.concatenate([part.duplicate_counts for part in parts]),
            threshold=parts[0].threshold,
        )

    @classmethod
    def from_rows(cls, rows: Rows) -> "Sample":
        """Return `rows` with their hashes, neither sorted nor deduplicated."""
        return cls(rows, hash_rows(rows), np.ones(len(rows), np.int64))

    @classmethod
    def from_block(cls, block: Block) -> "Sample":
        return cls(Rows.from_block(block), block["hashes"], block["copies"])

    def to_block(self) -> Block:
        return {**self.rows.to_block(), "hashes": self.hashes, "copies": self.duplicate_counts}


class Sampler:
    """Draws a sample. Rows are held in small chunks, so that they are never all copied at once.

    A pruned row stays in its chunk, with a duplicate count of 0, until a third of the chunk is pruned.
    """

    def __init__(self, size: SampleSize, threshold: int = MAX_HASH) -> None:
        self._size = size
        self._chunks: list[Sample] = []
        self._threshold = threshold
        # For the classes with MIN_ROWS_PER_CLASS rows: their labels' sorted hashes, and the last row's hash.
        self._full_classes = self._class_thresholds = np.zeros(1, np.uint64)
        self._pending_rows = self._pending_bytes = self._pending_chunks = 0

    def add_rows(self, rows: Rows) -> None:
        self.add_chunk(Sample.from_rows(rows))

    def add_files(self, paths: Sequence[str], new_names: Mapping[str, str]) -> None:
        """Merge in the samples stored at `paths`, renaming their classes by `new_names`."""
        start = 0
        while start < len(paths):
            # As the threshold falls, less of each file is read, so more files fit in memory at once.
            batch = paths[start : start + min(1 + start // 2, storage.MAX_CONCURRENT_CALLS)]
            for threshold, blocks in storage.map_files(
                lambda path: read_sample_blocks(path, self._threshold), batch
            ):
                self._threshold = min(self._threshold, threshold)
                for block in blocks:
                    self.add_chunk(rename_classes(Sample.from_block(block), new_names))
            start += len(batch)

    def finish(self) -> Sample | None:
        """Return the sample, or None if no row was added. This invalidates the sampler."""
        if not self._chunks:
            return None
        indices = self._prune()[0]
        sample = Sample.concatenate(self._chunks)
        self._chunks = []
        return replace(sample[indices], threshold=self._threshold)

    def write(self, path: str) -> None:
        """Write the sample in blocks by hash, so that a reader with a lower threshold can stop early."""
        indices, ranks, sizes = self._prune()
        is_reserved = ranks < MIN_ROWS_PER_CLASS
        other_indices = indices[~is_reserved]
        block_count = max(len(other_indices) // BLOCK_ROWS, sizes[~is_reserved].sum() // BLOCK_BYTES) + 1
        with write_blocks(path, threshold=self._threshold) as writer:
            writer.add(self._gather_rows(indices[is_reserved]).to_block(), 0)
            for block_indices in filter(len, np.array_split(other_indices, min(block_count, MAX_BLOCKS))):
                sample = self._gather_rows(block_indices)
                writer.add(sample.to_block(), int(sample.hashes[0]))

    def add_chunk(self, chunk: Sample) -> None:
        """Add rows in any order, with any duplicates."""
        label_hashes = chunk.rows.labels.compute_hashes()
        sizes = chunk.rows.sizes
        indices = np.searchsorted(self._full_classes, label_hashes, "right") - 1
        is_candidate = (
            (chunk.hashes < np.uint64(self._threshold))
            | (self._full_classes[indices] != label_hashes)
            | (chunk.hashes <= self._class_thresholds[indices])
        )
        is_candidate &= sizes <= self._size.max_bytes // 16  # One huge row would displace the rest.
        if is_candidate.any() or not self._chunks:
            self._chunks.append(Sample.concatenate([chunk[is_candidate]]))
            self._pending_rows += len(self._chunks[-1])
            self._pending_bytes += int(sizes[is_candidate].sum())
            self._pending_chunks += 1
        if (
            self._pending_rows > MAX_PENDING_SIZE.max_rows
            or self._pending_bytes > MAX_PENDING_SIZE.max_bytes
            or self._pending_chunks > MAX_PENDING_CHUNKS
        ):
            self._prune()
            self._compact_chunks()

    def _prune(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Merge duplicates, lower the threshold to fit the size limits, and prune the rows above it.

        Return the remaining rows' indices in hash order, their ranks in their classes, and their sizes.
        """
        columns = (
            (chunk.hashes, chunk.duplicate_counts, chunk.rows.labels.compute_hashes(), chunk.rows.sizes)
            for chunk in self._chunks
        )
        hashes, duplicate_counts, labels, sizes = map(np.concatenate, zip(*columns, strict=True))
        variants = labels  # Duplicates also have the same label and weight.
        if self._chunks[0].rows.weights is not None:
            variants = labels + np.concatenate([chunk.rows.weights for chunk in self._chunks]).astype(
                np.uint64
            )
        indices, merged_counts = _merge_duplicates(hashes, variants, duplicate_counts)
        hashes = hashes[indices]
        labels = labels[indices]
        sizes = sizes[indices]

        row_limit = min(self._size.max_rows, int(np.searchsorted(np.cumsum(sizes), self._size.max_bytes)))
        if row_limit < len(hashes):
            self._threshold = min(self._threshold, int(hashes[row_limit]))
        ranks = _rank_within_class(labels)
        is_kept = (hashes < np.uint64(self._threshold)) | (ranks < MIN_ROWS_PER_CLASS)
        duplicate_counts[:] = 0
        duplicate_counts[indices[is_kept]] = merged_counts[is_kept]
        for chunk, start in zip(self._chunks, self._compute_chunk_offsets(), strict=False):
            chunk.duplicate_counts[:] = duplicate_counts[start : start + len(chunk)]

        last_reserved = np.flatnonzero(ranks == MIN_ROWS_PER_CLASS - 1)
        last_reserved = last_reserved[np.argsort(labels[last_reserved])]
        self._full_classes = np.insert(labels[last_reserved], 0, 0)
        self._class_thresholds = np.insert(hashes[last_reserved], 0, 0)
        return indices[is_kept], ranks[is_kept], sizes[is_kept]

    def _compact_chunks(self) -> None:
        """Merge the chunks that are small or largely pruned into new ones of about CHUNK_BYTES."""
        old_chunks = self._chunks
        self._chunks = []
        fragments = []
        fragment_bytes = 0
        while old_chunks:
            chunk = old_chunks.pop()
            is_live = chunk.duplicate_counts > 0
            sizes = chunk.rows.sizes
            if sizes[is_live].sum() > max(2 * sizes.sum() // 3, CHUNK_BYTES // 2):
                self._chunks.append(chunk)
            else:
                fragments.append(chunk[is_live])
                fragment_bytes += int(sizes[is_live].sum())
            if fragments and (fragment_bytes > CHUNK_BYTES or not old_chunks):
                self._chunks.append(Sample.concatenate(fragments))
                fragments = []
                fragment_bytes = 0
        self._pending_rows = self._pending_bytes = self._pending_chunks = 0

    def _gather_rows(self, indices: np.ndarray) -> Sample:
        """Return a copy of the rows at `indices`, which count through all the chunks."""
        sorted_indices = np.sort(indices)
        offsets = self._compute_chunk_offsets()
        indices_by_chunk = np.split(sorted_indices, np.searchsorted(sorted_indices, offsets[1:-1]))
        parts = [
            chunk[rows - offset]
            for chunk, rows, offset in zip(self._chunks, indices_by_chunk, offsets, strict=False)
        ]
        return Sample.concatenate(parts)[np.searchsorted(sorted_indices, indices)]

    def _compute_chunk_offsets(self) -> np.ndarray:
        return compute_offsets(np.array([len(chunk) for chunk in self._chunks]))


def hash_rows(rows: Rows) -> np.ndarray:
    """Return the hash of each row's features, of shape (n_rows,)."""
    hashes = np.zeros(len(rows), np.uint64)
    for columns in (*rows.text, rows.categorical, encode_numbers(rows.numeric + 0.0)):
        hashes = columns.compute_hashes(hashes)
    return hashes


def read_sample(
    paths: Sequence[str],
    size: SampleSize,
    threshold: int = MAX_HASH,
    new_names: Mapping[str, str] | None = None,
) -> Sample | None:
    """Return the merged samples at `paths`, with classes renamed by `new_names`, or None without any."""
    sampler = Sampler(size, threshold)
    sampler.add_files(paths, new_names or {})
    return sampler.finish()


def read_sample_blocks(path: str, threshold: int) -> tuple[int, list[Block]]:
    """Return a sample file's own threshold, and its blocks that may have rows below `threshold`."""
    file = BlockFile(path)
    block_count = sum(info.tag <= threshold for info in file.blocks)
    return file.meta["threshold"], file.read(range(block_count))[1]


def rename_classes(sample: Sample, new_names: Mapping[str, str]) -> Sample:
    if not new_names:
        return sample
    labels = StringArray.from_list(new_names.get(label, label) for label in sample.rows.labels.to_list())
    return replace(sample, rows=replace(sample.rows, labels=labels))


def _merge_duplicates(
    hashes: np.ndarray, variants: np.ndarray, duplicate_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index and the summed nonzero count of each (hash, variant), sorted by those."""
    order = np.flatnonzero(duplicate_counts)
    order = order[np.argsort(hashes[order])]
    is_new = np.ones(len(order), bool)
    is_new[1:] = np.diff(hashes[order]) != 0
    # Only the rows with equal hashes, which are few, need the slower sort by several keys.
    is_tied = ~(is_new & np.roll(is_new, -1))
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((tied, variants[tied], hashes[tied]))]
    is_new[1:] |= np.diff(variants[order]) != 0
    return order[is_new], np.add.reduceat(duplicate_counts[order], np.flatnonzero(is_new))


def _rank_within_class(labels: np.ndarray) -> np.ndarray:
    """Return, for each of `labels`, the number of earlier elements that equal it."""
    _, classes, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    order = np.argsort(downcast(classes), kind="stable")  # Narrow integers get a radix sort.
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.repeat(compute_offsets(class_sizes)[:-1], class_sizes)
    return ranks


def expand_recurring_duplicates(sample: Sample) -> tuple[Sample, np.ndarray]:
    """Return the sample to tune on, and the index in `sample` of each of its rows.

    Duplicates are usually one row exported twice, and stay in one fold. But if nearly all rows recur, and
    unevenly, as a few dozen payees do, new rows will be duplicates too. Then each duplicate becomes a row.
    """
    counts = sample.duplicate_counts
    is_recurring = (
        0 < len(sample) <= MAX_EXPANDED_ROWS // 4
        and sample.threshold == MAX_HASH
        and counts.mean() >= MIN_MEAN_DUPLICATES
        and np.gcd.reduce(counts) == 1
        and np.mean(counts == 1) <= 0.2
    )
    if not is_recurring:
        return sample, np.arange(len(sample))
    repeats = np.ceil(counts * min(1, MAX_EXPANDED_ROWS / counts.sum())).astype(np.int64)
    indices = np.repeat(np.arange(len(sample)), repeats)
    ordinals = np.arange(len(indices)) - compute_offsets(repeats)[indices]
    hashes = sample.rows.labels[indices].compute_hashes(sample.hashes[indices] + ordinals.astype(np.uint64))
    expanded = Sample(sample.rows[indices], hashes, (counts[indices] + ordinals) // repeats[indices])
    order = np.argsort(hashes, kind="stable")
    return expanded[order], indices[order]
