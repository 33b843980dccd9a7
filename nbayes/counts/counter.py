"""Counting terms by class in memory.

A hash table keyed by (class, term) would miss the CPU cache at every entry. Instead, the terms with the
lowest ids, which are the frequent ones, are counted in a dense table. The ids of the other entries are
appended to a log, which is later summed one class at a time into a dense array.
"""

from typing import Annotated

import numpy as np

from nbayes.counts.matrix import EMPTY_COUNTS, Addend, CountMatrix, sum_counts
from nbayes.counts.moments import MomentAccumulator
from nbayes.counts.vocabulary import Vocabulary, ensure_capacity
from nbayes.features.groups import get_feature_groups
from nbayes.features.terms import UNWEIGHTED, FeatureSpec, Terms
from nbayes.native import I64, U32, OutI64, OutU16, OutU32, kernel, make_writable_array_type
from nbayes.native.hashing import ONE, PREFETCH_DISTANCE, ZERO
from nbayes.native.intrinsics import prefetch
from nbayes.native.strings import compute_offsets
from nbayes.schema.batch import Rows

OutTable = Annotated[np.ndarray, make_writable_array_type(np.int64, 2)]

NO_ROW_WEIGHTS = np.empty(0, np.int64)
MAX_LOG_SIZE = 1 << 27  # entries; a longer log is no faster
MAX_ADDED_ENTRIES = 1 << 31  # so that a term's frequency fits 32 bits
TABLE_CLASSES = 64
MAX_TABLE_TERMS = 1 << 17
PREFETCH_ROWS = 4
# Peak memory in `TermCounter.to_counts`
BYTES_PER_NONZERO = 22
BYTES_PER_TERM = 56
BYTES_PER_ROW = 56


class TermCounter:
    """Counts terms by class within `memory_bytes`. `input_bytes` bounds the size of the dense table."""

    def __init__(self, spec: FeatureSpec, memory_bytes: int, input_bytes: int = 0) -> None:
        self._spec = spec
        self._memory_bytes = memory_bytes
        table_terms = min(MAX_TABLE_TERMS, min(memory_bytes // 8, 4 * input_bytes) // (8 * TABLE_CLASSES))
        # Indexed by class and term id. The last row and column absorb logged entries, which saves a branch.
        self._table = np.zeros((TABLE_CLASSES + 1, table_terms + 1), np.int64)
        self._vocabulary = Vocabulary()
        self._moments = MomentAccumulator(spec) if spec.numeric_encoding == "moments" else None
        self._log_ids = np.empty(min(memory_bytes // 4, MAX_LOG_SIZE), np.uint32)
        self._log_weights = UNWEIGHTED
        self._log_rows: list[np.ndarray] = []  # each of shape (3, n_rows): class, start and end in the log
        self._row_weights: list[np.ndarray] = []
        self._log_size = self._added_entries = self._batch_entries = self._row_count = self._class_count = 0

    @property
    def is_full(self) -> bool:
        """Whether another batch like the last might exceed the memory budget."""
        log_size = self._log_size + self._batch_entries
        peak_bytes = (
            log_size * (8 if len(self._log_weights) else 4)
            + self._row_count * BYTES_PER_ROW
            + self._table.nbytes
            + self._get_max_nonzeros(log_size) * BYTES_PER_NONZERO
            + self._vocabulary.size * BYTES_PER_TERM
            + self._vocabulary.nbytes
            + (self._moments.nbytes if self._moments else 0)
        )
        return (
            log_size > len(self._log_ids)
            or peak_bytes > self._memory_bytes
            or self._added_entries > MAX_ADDED_ENTRIES
        )

    def add(self, rows: Rows, classes: np.ndarray, only_char_ngrams: bool = False) -> None:
        """Count the terms of `rows`, whose class ids are `classes`, of shape (n_rows,)."""
        groups = get_feature_groups(self._spec)
        blocks = groups.extract_terms_for_counting(rows)
        blocks = groups.extract_char_ngrams(blocks) + ([] if only_char_ngrams else blocks)
        row_weights = None if rows.weights is None else self._spec.scale_weights(rows.weights)
        self._batch_entries = sum(map(len, blocks))
        capacity = self._log_size + self._batch_entries
        self._log_ids = ensure_capacity(self._log_ids, self._log_size, capacity)
        if len(self._log_weights):
            self._log_weights = ensure_capacity(self._log_weights, self._log_size, capacity)
        for terms in blocks:
            self._add_terms(terms, classes.astype(np.uint32, copy=False), row_weights)
        if self._moments:
            self._moments.add(rows.numeric, classes, row_weights)
        self._class_count = max(self._class_count, int(classes.max(initial=0)) + 1)

    def to_counts(self, class_ranks: np.ndarray) -> CountMatrix:
        """Return the counts, with class id c mapped to `class_ranks[c]`. This invalidates the counter."""
        counts = self._sum_log(class_ranks) if self._added_entries else EMPTY_COUNTS
        if not self._moments:
            return counts
        return sum_counts([Addend(counts), Addend(self._moments.to_counts(class_ranks))])

    def _get_max_nonzeros(self, log_size: int) -> int:
        table_nonzeros = min(self._added_entries, self._table[: self._class_count].size)
        return min(log_size + table_nonzeros, self._vocabulary.size * self._class_count)

    def _add_terms(self, terms: Terms, classes: np.ndarray, row_weights: np.ndarray | None) -> None:
        self._vocabulary.assign_ids(terms, self._log_ids[self._log_size : self._log_size + len(terms)])
        if len(terms.weights) and not len(self._log_weights):
            self._log_weights = np.empty_like(self._log_ids)
            self._log_weights[: self._log_size] = 1
        if row_weights is None:
            row_weights = NO_ROW_WEIGHTS
        else:
            self._row_weights.append(row_weights)
        log_offsets = np.full_like(terms.offsets, self._log_size)
        _count_frequent_terms(
            terms.offsets,
            terms.weights,
            classes,
            row_weights,
            self._table,
            self._log_ids,
            self._log_weights,
            log_offsets,
        )
        self._log_rows.append(
            np.stack([classes, log_offsets[:-1], log_offsets[1:]], dtype=np.uint32, casting="unsafe")
        )
        self._log_size = int(log_offsets[-1])
        self._added_entries += len(terms)
        self._row_count += len(classes)

    def _sum_log(self, class_ranks: np.ndarray) -> CountMatrix:
        """Sum the table and the log by class, then transpose the sums into term order."""
        terms = self._vocabulary.close()
        term_count = self._vocabulary.size
        row_classes, row_starts, row_ends = np.concatenate(self._log_rows, axis=1)
        row_classes = class_ranks.astype(np.uint16)[row_classes]
        row_order = np.argsort(row_classes, kind="stable")
        class_row_offsets = compute_offsets(np.bincount(row_classes))

        capacity = self._get_max_nonzeros(self._log_size) + 1
        term_ids = np.empty(capacity, np.uint32)
        sums = np.empty(capacity, np.int64)
        class_offsets = np.zeros_like(class_row_offsets)
        cursors = np.zeros(term_count, np.uint32)  # by term id: first its number of classes, then its offset
        _sum_by_class(
            self._log_ids,
            self._log_weights,
            row_starts[row_order],
            row_ends[row_order],
            np.concatenate(self._row_weights)[row_order] if self._row_weights else NO_ROW_WEIGHTS,
            class_row_offsets,
            self._table,
            np.argsort(class_ranks),
            np.zeros(term_count, np.int64),
            term_ids,
            sums,
            class_offsets,
            cursors,
        )
        del self._table, self._log_ids, self._log_weights, self._log_rows  # to lower the peak memory

        offsets = np.zeros(term_count + 1, np.int64)
        _compute_term_offsets(terms.term_ids, cursors, offsets)
        classes = np.empty(offsets[-1], np.uint16)
        counts = np.empty(offsets[-1], np.int64)
        _transpose_sums(term_ids, sums, class_offsets, cursors, classes, counts)
        del term_ids, sums
        groups, texts = self._vocabulary.gather(terms.term_ids)
        return CountMatrix(
            hashes=terms.hashes,
            groups=groups,
            frequencies=terms.frequencies,
            texts=texts,
            offsets=offsets,
            classes=classes,
            counts=counts,
        )


@kernel
def _count_frequent_terms(
    offsets: I64,
    term_weights: U32,
    classes: U32,
    row_weights: I64,
    table: OutTable,
    log_ids: OutU32,
    log_weights: OutU32,
    log_offsets: OutI64,
) -> None:
    """Move the entries from `log_offsets[0]` on into `table` if it covers them, and compact the others."""
    first = size = np.uint64(log_offsets[0])
    for row in range(len(classes)):
        sums = table[min(classes[row], TABLE_CLASSES)]
        start = np.uint64(offsets[row])
        end = np.uint64(offsets[row + 1])
        id_limit = np.uint32(len(sums) - 1 if classes[row] < TABLE_CLASSES else 0)
        row_weight = row_weights[row] if len(row_weights) else 1
        prefetch_row = min(row + 2, len(classes) - 1)
        prefetch_sums = table[min(classes[prefetch_row], TABLE_CLASSES)]
        for entry in range(np.uint64(offsets[prefetch_row]), np.uint64(offsets[prefetch_row + 1])):
            prefetch(prefetch_sums, min(log_ids[first + entry], id_limit))
        for entry in range(start, end):
            weight = term_weights[entry] if len(term_weights) else np.uint32(1)
            sums[min(log_ids[first + entry], id_limit)] += row_weight * weight
        for entry in range(start, end):
            log_ids[size] = term_id = log_ids[first + entry]
            if len(log_weights):
                log_weights[size] = term_weights[entry] if len(term_weights) else 1
            size += np.uint64(term_id >= id_limit)
        log_offsets[row + 1] = size


@kernel
def _sum_by_class(
    log_ids: U32,
    log_weights: U32,
    row_starts: U32,
    row_ends: U32,
    row_weights: I64,
    class_row_offsets: I64,
    table: OutTable,
    table_rows: I64,
    accumulator: OutI64,
    term_ids: OutU32,
    sums: OutI64,
    class_offsets: OutI64,
    term_lengths: OutU32,
) -> None:
    """Sum rows, sorted by class, into the class × term CSR matrix (`class_offsets`, `term_ids`, `sums`).

    `accumulator` is zeroed scratch space, and `term_lengths` receives each term's number of classes.
    """
    size = ZERO
    last_row = len(row_starts) - 1
    for class_index in range(len(class_row_offsets) - 1):
        class_start = size
        if table_rows[class_index] < TABLE_CLASSES:
            table_sums = table[table_rows[class_index]]
            for term_id in range(min(len(table_sums) - 1, len(accumulator))):
                term_ids[size] = term_id
                accumulator[term_id] = table_sum = table_sums[term_id]
                size += np.uint64(table_sum != 0)
        for row in range(class_row_offsets[class_index], class_row_offsets[class_index + 1]):
            # Prefetch the log for `far_row`, and the sums that it indexes for `near_row`.
            far_row = min(row + 2 * PREFETCH_ROWS, last_row)
            near_row = min(row + PREFETCH_ROWS, last_row)
            for entry in range(row_starts[far_row], row_ends[far_row] + 15, 16):
                prefetch(log_ids, entry)
                prefetch(log_weights, entry if len(log_weights) else 0)
            row_weight = row_weights[row] if len(row_weights) else 1
            near_entry = np.uint64(row_starts[near_row])
            near_end = np.uint64(row_ends[near_row])
            for entry in range(np.uint64(row_starts[row]), np.uint64(row_ends[row])):
                prefetch(accumulator, log_ids[min(near_entry, near_end - ONE) if near_end else ZERO])
                near_entry += ONE
                term_id = log_ids[entry]
                term_ids[size] = term_id  # kept only at the term's first occurrence in this class
                size += np.uint64(accumulator[term_id] == 0)
                accumulator[term_id] += row_weight * log_weights[entry] if len(log_weights) else row_weight
        for index in range(class_start, size):
            prefetch_id = term_ids[min(index + np.uint64(PREFETCH_DISTANCE), size - ONE)]
            prefetch(accumulator, prefetch_id)
            prefetch(term_lengths, prefetch_id)
            term_id = term_ids[index]
            sums[index] = accumulator[term_id]
            accumulator[term_id] = 0
            term_lengths[term_id] += 1
        class_offsets[class_index + 1] = size


@kernel
def _compute_term_offsets(term_ids: U32, lengths: OutU32, offsets: OutI64) -> None:
    """Write the prefix sums of `lengths[term_ids]` to `offsets`, and replace each length by its offset."""
    start = 0
    for index in range(len(term_ids)):
        prefetch(lengths, term_ids[np.uint64(min(index + PREFETCH_DISTANCE, len(term_ids) - 1))])
        length = lengths[term_ids[index]]
        lengths[term_ids[index]] = start
        start += length
        offsets[index + 1] = start


@kernel
def _transpose_sums(
    term_ids: U32, sums: I64, class_offsets: I64, cursors: OutU32, classes: OutU16, counts: OutI64
) -> None:
    """Scatter a class × term CSR matrix into term order. `cursors` holds each term id's next offset."""
    last = class_offsets[-1] - 1
    for class_index in range(len(class_offsets) - 1):
        for index in range(max(class_offsets[class_index], 0), class_offsets[class_index + 1]):
            prefetch(cursors, term_ids[np.uint64(min(index + 2 * PREFETCH_DISTANCE, last))])
            prefetch_offset = cursors[term_ids[np.uint64(min(index + PREFETCH_DISTANCE, last))]]
            prefetch(classes, prefetch_offset)
            prefetch(counts, prefetch_offset)
            offset = cursors[term_ids[index]]
            classes[offset] = class_index
            counts[offset] = sums[index]
            cursors[term_ids[index]] = offset + ONE
