"""Joining shards that fit in memory together into one, in which a term is looked up once for all of them.

Compared with a scoring pass for each shard, this saves 9% of a prediction's CPU time with 3 shards and 43%
with 8.
"""

from collections.abc import Sequence

import numpy as np

from nbayes.model.dictionary.shard import decode_block, encode_block, get_padded_width
from nbayes.native import F32, U16, U32, OutF32, OutI64, OutU16, OutU32, kernel
from nbayes.native.strings import compute_offsets
from nbayes.runtime.parallel import map_ordered
from nbayes.storage.blocks import Block, BlockFile, write_blocks_to_memory

MAX_JOINED_BYTES = 1 << 30
MAX_JOINED_SHARDS = 64


def count_joinable_shards(file_sizes: Sequence[int], term_count: int, memory_bytes: int) -> int:
    """Return how many shards of these sizes can be joined, with a third of the memory left for joining."""
    capacity = min(memory_bytes * 2 // 3, MAX_JOINED_BYTES) - 8 * term_count
    return max(1, min(capacity // max(file_sizes), MAX_JOINED_SHARDS))


def join_shards(files: Sequence[BlockFile], thread_count: int) -> BlockFile:
    """Return an in-memory shard with the classes of all `files`. Block N of each has the same terms."""
    classes = sorted(class_index for file in files for class_index in file.meta["classes"])
    column_maps = [np.searchsorted(classes, file.meta["classes"]).astype(np.uint16) for file in files]
    files = [file.ensure_local() for file in files]

    def join_block(index: int) -> tuple[Block, int]:
        term_count = files[0].blocks[index].tag
        parts = map(decode_block, (file[index] for file in files), column_maps)
        terms, columns, weights = map(np.concatenate, zip(*parts, strict=True))
        sorted_terms, sorted_columns, sorted_weights = map(np.empty_like, (terms, columns, weights))
        starts = compute_offsets(np.bincount(terms, minlength=term_count))
        _sort_by_term(terms, columns, weights, starts, sorted_terms, sorted_columns, sorted_weights)
        width = get_padded_width(len(classes))
        return encode_block(sorted_terms, sorted_columns, sorted_weights, width), term_count

    blocks = map_ordered(join_block, range(len(files[0])), min(thread_count, 4))
    return write_blocks_to_memory(blocks, classes=classes)


@kernel
def _sort_by_term(
    terms: U32,
    columns: U16,
    weights: F32,
    cursors: OutI64,
    sorted_terms: OutU32,
    sorted_columns: OutU16,
    sorted_weights: OutF32,
) -> None:
    """The scatter step of a counting sort. `cursors` starts as each term's offset in the result."""
    for entry in range(len(terms)):
        target = np.uint64(cursors[terms[entry]])
        sorted_terms[target] = terms[entry]
        sorted_columns[target] = columns[entry]
        sorted_weights[target] = weights[entry]
        cursors[terms[entry]] += 1
