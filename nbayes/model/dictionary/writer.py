"""Writing the dictionary from the totals: one vocabulary, and a shard of weights for each set of classes."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np

from nbayes import storage
from nbayes.config.resources import Resources
from nbayes.config.settings import MAX_SHARDS
from nbayes.counts.segments import HashRange, SegmentSum
from nbayes.model.dictionary.files import VOCABULARY_FILE, format_shard_name
from nbayes.model.dictionary.shard import encode_block, get_padded_width
from nbayes.model.methods.base import Method
from nbayes.runtime.parallel import map_ordered
from nbayes.runtime.scheduling import assign_least_loaded
from nbayes.storage.blocks import Block, BlockFile, write_blocks

MAX_OPEN_FILES = 64
BYTES_PER_ENTRY = 7  # an estimate, which includes the index


def partition_classes(
    entry_counts: np.ndarray, memory_bytes: int, shard_count: int | None, contiguous: bool = False
) -> list[list[int]]:
    """Return each shard's class indices, balanced by the classes' `entry_counts`.

    Without a `shard_count`, a shard takes at most a third of `memory_bytes`, which leaves some for the
    vocabulary. `contiguous` is for labels that are paths, so that few branches span several shards.
    """
    class_count = len(entry_counts)
    shard_count = shard_count or int(entry_counts.sum()) * BYTES_PER_ENTRY // (memory_bytes // 3) + 1
    shard_count = min(shard_count, class_count, MAX_SHARDS)
    if not contiguous:
        return list(map(sorted, assign_least_loaded((entry_counts + 1).tolist(), shard_count)))
    starts = np.searchsorted(np.cumsum(entry_counts), np.linspace(0, entry_counts.sum(), shard_count + 1))
    # Make the starts strictly increasing, so that no shard is empty.
    steps = np.arange(shard_count)
    starts = np.maximum.accumulate(starts[:-1] - steps).clip(0, class_count - shard_count) + steps
    return [classes.tolist() for classes in np.split(np.arange(class_count), starts[1:])]


def write_dictionary_parts(
    method: Method,
    totals: SegmentSum,
    hash_range: HashRange,
    shards: Sequence[list[int]],
    build_id: str,
    resources: Resources,
) -> dict[str, str]:
    """Write the part of every dictionary file that covers `hash_range`, and return the paths by file name."""
    class_shards, class_columns = np.empty((2, len(method.training_statistics.labels)), np.uint16)
    for shard, classes in enumerate(shards):
        class_shards[classes] = shard
        class_columns[classes] = range(len(classes))

    def encode_range(shard_indices: range, read_range: HashRange) -> tuple[int, dict[str, Block]]:
        """Return the number of terms in `read_range`, and their blocks by file name."""
        counts = method.select_terms(totals.read(read_range), read_range)
        offsets, columns, weights, scales = method.compute_weights(counts)
        terms = np.repeat(np.arange(len(counts), dtype=np.uint32), np.diff(offsets))
        weights = weights.astype(np.float32, copy=False)
        shard_offsets = np.array([0, len(terms)])
        if len(shards) > 1:
            entry_shards = class_shards[columns]
            order = np.argsort(entry_shards, kind="stable")
            terms = terms[order]
            columns = class_columns[columns[order]]
            weights = weights[order]
            shard_offsets = np.searchsorted(entry_shards[order], range(len(shards) + 1))
        scales = np.empty(0, np.float32) if scales is None else scales.astype(np.float32)
        blocks: dict[str, Block] = {VOCABULARY_FILE: {"fingerprints": counts.hashes, "scales": scales}}
        for shard in shard_indices:
            entries = slice(shard_offsets[shard], shard_offsets[shard + 1])
            blocks[format_shard_name(shard)] = encode_block(
                terms[entries], columns[entries], weights[entries], get_padded_width(len(shards[shard]))
            )
        return len(counts), blocks

    paths = {}
    for first_shard in range(0, len(shards), MAX_OPEN_FILES):
        shard_indices = range(first_shard, min(first_shard + MAX_OPEN_FILES, len(shards)))
        classes_by_name = {format_shard_name(shard): shards[shard] for shard in shard_indices}
        if first_shard == 0:
            classes_by_name[VOCABULARY_FILE] = []
        with ExitStack() as stack:
            writers = {}
            for name, classes in classes_by_name.items():
                paths[name] = storage.make_unique_path(resources.scratch_directory, f".{name}")
                writers[name] = stack.enter_context(
                    write_blocks(paths[name], build=build_id, classes=classes)
                )
            for term_count, blocks in map_ordered(
                partial(encode_range, shard_indices),
                totals.plan_read_ranges(hash_range),
                resources.thread_count,
            ):
                for name, writer in writers.items():
                    writer.add(blocks[name], term_count)
    return paths


def concatenate_parts(paths: Sequence[str], directory: str) -> str:
    """Return the path of one dictionary file made from its parts, which are in hash order."""
    if len(paths) == 1:
        return paths[0]
    joined_path = storage.make_unique_path(directory, ".joined")
    with write_blocks(joined_path, **BlockFile(paths[0]).meta) as writer:
        for file in map(BlockFile, paths):
            writer.extend(file.iter_tagged())
    return joined_path
