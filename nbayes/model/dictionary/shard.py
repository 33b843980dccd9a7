"""A shard: the weights of some classes, how they are stored, and adding them to rows' scores.

A block holds one range of terms. A column is a class's index within the shard. A term's weights are either
sparse, at 6 bytes an entry, or dense, if that takes no more. The index is a sequence of varints, usually one
byte for each term that has weights. So the total stays within 8 bytes an entry even for a shard that has only
one in 8,000 of the vocabulary's terms.
"""

from typing import Annotated, NamedTuple

import numpy as np

from nbayes.model.dictionary.term_index import EncodedTerms, RangeLoader
from nbayes.native import (
    F32,
    I64,
    U8,
    U16,
    U32,
    OutF32,
    OutF64,
    OutI64,
    OutMatrix,
    OutU8,
    OutU16,
    OutU32,
    inline,
    kernel,
    make_readonly_array_type,
    to_int64,
)
from nbayes.native.hashing import PREFETCH_DISTANCE, ZERO
from nbayes.native.intrinsics import add_scaled_vector4, prefetch
from nbayes.storage.blocks import Block, BlockFile, BlockInfo

SPARSE_ENTRY = np.dtype(
    [("column", np.uint16), ("weight", np.float32)]
)  # a sparse entry, packed into 6 bytes
# A locator is the offset of a term's weights, followed by LENGTH_BITS bits for their number or DENSE.
LENGTH_BITS = 16
DENSE = 0xFFFF

SparseEntries = Annotated[np.ndarray, make_readonly_array_type(SPARSE_ENTRY)]
ClassColumns = Annotated[np.ndarray, make_readonly_array_type(np.int64, 2)]


class MappedShardRange(NamedTuple):
    """A loaded range of a shard. `sparse` and `dense` view the same bytes."""

    first_term: int
    locators: np.ndarray  # by term, 0 if it has no weights; and a final 0 for the terms outside the range
    sparse: np.ndarray
    dense: np.ndarray


class Shard(RangeLoader[MappedShardRange]):
    """The weights of some classes, read from their file."""

    def __init__(self, file: BlockFile, memory_bytes: int, thread_count: int) -> None:
        self.classes = np.array(file.meta["classes"], np.uint16)
        self.width = get_padded_width(len(self.classes))
        super().__init__(file, memory_bytes, thread_count)

    @staticmethod
    def get_loaded_size(info: BlockInfo) -> int:
        return info.size + 8 * info.tag

    def load(self, block_indices: range, first_term: int) -> MappedShardRange:
        infos = self.file.blocks[block_indices.start : block_indices.stop]
        content, blocks = self.file.read(block_indices)
        locators = np.zeros(sum(info.tag for info in infos) + 1, np.int64)
        start = 0
        for info, block in zip(infos, blocks, strict=True):
            block_offset = info.offset - infos[0].offset
            sparse_offset = (block_offset + info.arrays["sparse"][2]) // SPARSE_ENTRY.itemsize
            dense_offset = (block_offset + info.arrays["dense"][2]) // 4
            _decode_locators(block["index"], self.width, sparse_offset, dense_offset, locators[start:])
            start += info.tag
        return MappedShardRange(first_term, locators, content.view(SPARSE_ENTRY), content.view(np.float32))

    def add_weights(self, term_sets: list[EncodedTerms], rows: slice, scores: np.ndarray) -> None:
        """Add value · weight for every term of `rows` to `scores`, of shape (n_rows, width)."""
        for mapped in self:
            for terms in term_sets:
                _add_weights(
                    *_locate_terms(mapped, terms, rows),
                    terms.values,
                    mapped.sparse,
                    mapped.dense,
                    self.width,
                    scores.reshape(-1),
                )
            del mapped  # before the next range is loaded

    def get_weights(self, terms: EncodedTerms, columns: np.ndarray) -> np.ndarray:
        """Return each term's weights for its row's k `columns`, of shape (n_terms, k), where k is 1 or 2."""
        weights = np.zeros((len(terms.term_ids), columns.shape[1]))
        for mapped in self:
            offsets, indices, locators = _locate_terms(mapped, terms, slice(0, len(columns)))
            _gather_weights(offsets, indices, locators, columns, mapped.sparse, mapped.dense, weights)
            del mapped
        return weights


def get_padded_width(class_count: int) -> int:
    """Return `class_count` rounded up to a multiple of four, as dense weights are added four at a time."""
    return -(-class_count // 4) * 4


def encode_block(terms: np.ndarray, columns: np.ndarray, weights: np.ndarray, width: int) -> Block:
    """Return the block of these entries, which are sorted by term. Terms count from the block's first."""
    index = np.empty(8 * len(terms), np.uint8)
    sparse = np.empty(3 * len(terms), np.uint16)
    dense = np.zeros(3 * len(terms) // 2, np.float32)
    index_size, sparse_size, dense_size = _encode_entries(
        terms, columns, weights, weights.view(np.uint16), width, index, sparse, dense
    )
    return {"index": index[:index_size], "sparse": sparse[:sparse_size], "dense": dense[:dense_size]}


def decode_block(block: Block, column_map: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the terms, columns and weights of a block, with each column c replaced by `column_map[c]`."""
    sparse = block["sparse"].view(SPARSE_ENTRY)
    capacity = len(sparse) + len(block["dense"]) + 1
    terms, columns, weights = (np.empty(capacity, dtype) for dtype in (np.uint32, np.uint16, np.float32))
    width = get_padded_width(len(column_map))
    size = _decode_entries(block["index"], sparse, block["dense"], column_map, width, terms, columns, weights)
    return terms[:size], columns[:size], weights[:size]


def _locate_terms(
    mapped: MappedShardRange, terms: EncodedTerms, rows: slice
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the terms of `rows` that have weights in `mapped`, as CSR offsets, indices and locators."""
    offsets = terms.offsets[rows.start : rows.stop + 1]
    capacity = offsets[-1] - offsets[0] + 1
    located = np.empty_like(offsets), np.empty(capacity, np.uint32), np.empty(capacity, np.int64)
    _find_locators(offsets, terms.term_ids, mapped.first_term, mapped.locators, *located)
    return located


@inline
def _is_dense(length: int, width: int) -> bool:
    return 4 * width <= 6 * length


@inline
def _write_varint(index: np.ndarray, offset: int, value: int) -> int:
    while value >= 0x80:
        index[offset] = value | 0x80
        offset += 1
        value >>= 7
    index[offset] = value
    return offset + 1


@inline
def _read_varint(index: np.ndarray, offset: int) -> tuple[int, int]:
    value = shift = 0
    while index[offset] >= 0x80:
        value |= (index[offset] & 0x7F) << shift
        offset += 1
        shift += 7
    return value | to_int64(index[offset]) << shift, offset + 1


@inline
def _read_index_record(index: np.ndarray, offset: int, previous_term: int) -> tuple[int, int, int]:
    """Return the offset of the next record, this record's term, and that term's number of entries."""
    header, offset = _read_varint(index, offset)
    length = 1
    if header & 1:
        length, offset = _read_varint(index, offset)
    return offset, previous_term + (header >> 1), length


@kernel
def _encode_entries(
    terms: U32,
    columns: U16,
    weights: F32,
    weight_halves: U16,
    width: int,
    index: OutU8,
    sparse: OutU16,
    dense: OutF32,
) -> tuple[int, int, int]:
    """Fill a block. An index record is twice the delta of its term, plus 1 if a length above 1 follows."""
    index_size = sparse_size = dense_size = previous_term = start = 0
    while start < len(terms):
        end = start + 1
        while end < len(terms) and terms[end] == terms[start]:
            end += 1
        index_size = _write_varint(index, index_size, 2 * (terms[start] - previous_term) + (end - start > 1))
        if end - start > 1:
            index_size = _write_varint(index, index_size, end - start)
        if _is_dense(end - start, width):
            for entry in range(start, end):
                dense[dense_size + columns[entry]] = weights[entry]
            dense_size += width
        else:
            for entry in range(start, end):
                sparse[sparse_size] = columns[entry]
                sparse[sparse_size + 1] = weight_halves[2 * entry]
                sparse[sparse_size + 2] = weight_halves[2 * entry + 1]
                sparse_size += 3
        previous_term = to_int64(terms[start])
        start = end
    return index_size, sparse_size, dense_size


@kernel
def _decode_entries(
    index: U8,
    sparse: SparseEntries,
    dense: F32,
    column_map: U16,
    width: int,
    terms: OutU32,
    columns: OutU16,
    weights: OutF32,
) -> int:
    offset = term = sparse_offset = dense_offset = size = 0
    while offset < len(index):
        offset, term, length = _read_index_record(index, offset, term)
        if _is_dense(length, width):
            for column in range(len(column_map)):
                terms[size] = term
                columns[size] = column_map[column]
                weights[size] = dense[dense_offset + column]
                size += weights[size] != 0
            dense_offset += width
        else:
            for entry in range(sparse_offset, sparse_offset + length):
                terms[size] = term
                columns[size] = column_map[sparse[entry].column]
                weights[size] = sparse[entry].weight
                size += 1
            sparse_offset += length
    return size


@kernel
def _decode_locators(index: U8, width: int, sparse_offset: int, dense_offset: int, locators: OutI64) -> None:
    offset = term = 0
    while offset < len(index):
        offset, term, length = _read_index_record(index, offset, term)
        if _is_dense(length, width):
            locators[term] = dense_offset << LENGTH_BITS | DENSE
            dense_offset += width
        else:
            locators[term] = sparse_offset << LENGTH_BITS | length
            sparse_offset += length


@inline
def _get_locator_index(locators: np.ndarray, first_term: int, term_id: int) -> np.uint64:
    """Return a term's index in `locators`. A term outside the range, or an unknown one, gets the last."""
    return min(np.uint64(term_id - first_term), np.uint64(len(locators) - 1))


@inline
def _prefetch_weights(dense: np.ndarray, locator: int) -> None:
    offset = (locator >> LENGTH_BITS) * (2 if locator & DENSE == DENSE else 3) >> 1
    prefetch(dense, offset)
    prefetch(dense, offset + 16)


@kernel
def _find_locators(
    offsets: I64,
    term_ids: U32,
    first_term: int,
    locators: I64,
    match_offsets: OutI64,
    match_indices: OutU32,
    match_locators: OutI64,
) -> None:
    last = offsets[-1] - 1
    size = ZERO
    match_offsets[0] = 0
    for row in range(len(offsets) - 1):
        for index in range(max(offsets[row], 0), offsets[row + 1]):
            upcoming = term_ids[np.uint64(min(index + 2 * PREFETCH_DISTANCE, last))]
            prefetch(locators, _get_locator_index(locators, first_term, upcoming))
            locator = locators[_get_locator_index(locators, first_term, term_ids[index])]
            match_indices[size] = index
            match_locators[size] = locator
            size += np.uint64(locator != 0)
        match_offsets[row + 1] = size


@kernel
def _add_weights(
    offsets: I64,
    indices: U32,
    locators: I64,
    values: F32,
    sparse: SparseEntries,
    dense: F32,
    width: int,
    scores: OutF64,
) -> None:
    last = offsets[-1] - 1
    for row in range(len(offsets) - 1):
        row_start = row * width
        for term in range(max(offsets[row], 0), offsets[row + 1]):
            _prefetch_weights(dense, locators[np.uint64(min(term + PREFETCH_DISTANCE, last))])
            start = locators[term] >> LENGTH_BITS
            length = locators[term] & DENSE
            value = np.float64(values[indices[term]])
            if length == DENSE:
                for column in range(0, width, 4):
                    add_scaled_vector4(scores, row_start + column, dense, start + column, value)
            else:
                for entry in range(np.uint64(start), np.uint64(start + length)):
                    scores[np.uint64(row_start + sparse[entry].column)] += value * sparse[entry].weight


@kernel
def _gather_weights(
    offsets: I64,
    indices: U32,
    locators: I64,
    columns: ClassColumns,
    sparse: SparseEntries,
    dense: F32,
    weights: OutMatrix,
) -> None:
    last = offsets[-1] - 1
    last_rank = columns.shape[1] - 1
    for row in range(len(offsets) - 1):
        first_column = columns[row, 0]
        second_column = columns[row, last_rank]
        for term in range(max(offsets[row], 0), offsets[row + 1]):
            _prefetch_weights(dense, locators[np.uint64(min(term + PREFETCH_DISTANCE, last))])
            start = locators[term] >> LENGTH_BITS
            length = locators[term] & DENSE
            if length == DENSE:
                first_weight = dense[np.uint64(start + first_column)]
                second_weight = dense[np.uint64(start + second_column)]
            else:
                first_weight = second_weight = np.float32(0)
                for entry in range(np.uint64(start), np.uint64(start + length)):
                    first_weight += sparse[entry].weight * (sparse[entry].column == first_column)
                    second_weight += sparse[entry].weight * (sparse[entry].column == second_column)
            weights[indices[term], 0] = first_weight
            weights[indices[term], last_rank] = second_weight
