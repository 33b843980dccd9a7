"""Assigning ids to terms in order of first occurrence, so that frequent terms' counts share cache lines.

The hash table uses linear probing. A hash's highest bits choose its home slot, so the table is nearly sorted,
and rehashing reads and writes sequentially.
"""

from typing import Annotated, NamedTuple

import numpy as np

from nbayes.features.normalization import SPACE
from nbayes.features.terms import BIGRAM_GROUP, Terms
from nbayes.native import (
    I64,
    U8,
    U16,
    U32,
    U64,
    OutI64,
    OutU8,
    OutU16,
    OutU32,
    OutU64,
    inline,
    kernel,
    make_writable_array_type,
    to_int64,
)
from nbayes.native.hashing import ONE, PADDING_BYTES, PREFETCH_DISTANCE, ZERO
from nbayes.native.intrinsics import prefetch
from nbayes.native.strings import StringArray, copy_bytes

SLOT = np.dtype([("hash", np.uint64), ("term_id", np.uint32), ("frequency", np.uint32)], align=True)
OutSlots = Annotated[np.ndarray, make_writable_array_type(SLOT)]

SMALL_TABLE_SLOTS = 1 << 17
LARGE_TABLE_SLOTS = 1 << 20
BATCH_ENTRIES = 2048  # so few that their slots stay in the CPU cache between two loops
MISS_PREFETCH_DISTANCE = np.uint64(12)
SLOTS_PER_CACHE_LINE = np.uint64(4)


class SortedTerms(NamedTuple):
    """A vocabulary's terms, sorted by hash."""

    hashes: np.ndarray
    term_ids: np.ndarray
    frequencies: np.ndarray  # each term's number of entries


class Vocabulary:
    """A hash table from term hash to term id, which also stores each term's feature group and text."""

    def __init__(self) -> None:
        self.size = 0
        self._slots = np.zeros(1 << 14, SLOT)
        self._groups = np.empty(self._capacity, np.uint16)
        self._text_offsets = np.zeros(self._capacity + 1, np.int64)
        self._text = np.empty(1 << 16, np.uint8)

    @property
    def groups(self) -> np.ndarray:
        return self._groups[: self.size]

    @property
    def texts(self) -> StringArray:
        return StringArray(self._text, self._text_offsets[: self.size], self._text_offsets[1 : self.size + 1])

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + 10 * self.size + int(self._text_offsets[self.size])

    def assign_ids(self, terms: Terms, term_ids: np.ndarray) -> None:
        """Fill `term_ids`, of shape (n_entries,), with the id of each entry of `terms`, adding new terms."""
        text_size = int(self._text_offsets[self.size])
        # Bigrams and character n-grams overlap, so new terms' texts can total several times `terms.text`.
        self._text = ensure_capacity(self._text, text_size, text_size + 7 * len(terms.text) + PADDING_BYTES)
        misses = np.empty(BATCH_ENTRIES, np.uint32)
        next_entry = 0
        while True:
            next_entry, self.size = _assign_ids(
                terms.hashes,
                terms.groups,
                terms.text,
                terms.spans,
                next_entry,
                self.size,
                self._capacity,
                self._slots,
                self._groups,
                self._text_offsets,
                self._text,
                misses,
                term_ids,
            )
            if next_entry == len(terms):
                return
            self._grow_table()

    def close(self) -> SortedTerms:
        """Return the terms sorted by hash, and free the hash table. No ids can be assigned afterwards."""
        terms = SortedTerms(
            hashes=np.empty(self.size, np.uint64),
            term_ids=np.empty(self.size, np.uint32),
            frequencies=np.empty(self.size, np.uint32),
        )
        _sort_slots(self._slots, terms.hashes, terms.term_ids, terms.frequencies)
        del self._slots
        return terms

    def gather(self, term_ids: np.ndarray) -> tuple[np.ndarray, StringArray]:
        """Return the feature groups and texts of all the terms, permuted by `term_ids`."""
        groups = np.empty(self.size, np.uint16)
        offsets = np.zeros(self.size + 1, np.int64)
        text = np.empty(self._text_offsets[self.size] + PADDING_BYTES, np.uint8)
        _gather_terms(term_ids, self._groups, self._text_offsets, self._text, groups, offsets, text)
        return groups, StringArray(text, offsets[:-1], offsets[1:])

    @property
    def _capacity(self) -> int:
        # The load factor is low for a small table, where collisions cost most, and high for a large one.
        return int(len(self._slots) * (0.5 if len(self._slots) < LARGE_TABLE_SLOTS else 0.7))

    def _grow_table(self) -> None:
        old_slots = self._slots
        growth_factor = 8 if len(old_slots) < SMALL_TABLE_SLOTS else 2
        self._slots = np.zeros(growth_factor * len(old_slots), SLOT)
        _rehash_slots(old_slots, self._slots)
        self._groups = ensure_capacity(self._groups, self.size, self._capacity)
        self._text_offsets = ensure_capacity(self._text_offsets, self.size + 1, self._capacity + 1)


def ensure_capacity(array: np.ndarray, size: int, capacity: int) -> np.ndarray:
    """Return `array` if it has `capacity` elements, or else a larger array with its first `size` elements."""
    if capacity <= len(array):
        return array
    larger = np.empty(4 * capacity, array.dtype)  # Virtual memory costs nothing until it is written.
    larger[:size] = array[:size]
    return larger


@inline
def _get_home_slot(slots: np.ndarray, term_hash: np.uint64) -> np.uint64:
    return ((term_hash >> np.uint64(32)) * np.uint64(len(slots))) >> np.uint64(32)


@inline
def _find_slot(slots: np.ndarray, term_hash: np.uint64) -> np.uint64:
    """Return the index of the slot that holds `term_hash`, or of the empty slot where it belongs."""
    index = _get_home_slot(slots, term_hash)
    while slots[index].hash != term_hash and slots[index].hash != ZERO:
        index = (index + ONE) & np.uint64(len(slots) - 1)
    return index


@inline
def _is_digit(byte: int) -> bool:
    return 0x30 <= byte <= 0x39


@inline
def _copy_term_text(
    text: np.ndarray, start: int, end: int, is_bigram: bool, target: np.ndarray, offset: int
) -> int:
    """Copy `text[start:end]` to `target[offset:]`, and return its end there.

    A bigram gets exactly one space. In `text` it may have several, or none between a letter and a digit.
    """
    if is_bigram:
        middle = start
        while middle < end and text[middle] != SPACE:
            middle += 1
        if middle == end:
            middle = start + 1
            while middle < end and _is_digit(text[middle]) == _is_digit(text[start]):
                middle += 1
        offset = copy_bytes(text, start, middle, target, offset)
        target[offset] = SPACE
        offset += 1
        start = middle
        while text[start] == SPACE:
            start += 1
    return copy_bytes(text, start, end, target, offset)


@kernel
def _assign_ids(
    hashes: U64,
    entry_groups: U16,
    entry_text: U8,
    spans: U32,
    first_entry: int,
    size: int,
    capacity: int,
    slots: OutSlots,
    groups: OutU16,
    text_offsets: OutI64,
    text: OutU8,
    misses: OutU32,
    term_ids: OutU32,
) -> tuple[int, int]:
    """Assign ids from `first_entry` while `capacity` suffices. Return the next entry and the new `size`."""
    last = np.uint64(len(hashes) - 1)
    for batch_start in range(max(first_entry, 0), len(hashes), len(misses)):
        if size + len(misses) > capacity:
            return batch_start, size
        # Most terms are in their home slot, and need no branch. The others are deferred to the second loop.
        miss_count = ZERO
        for index in range(np.uint64(batch_start), np.uint64(min(batch_start + len(misses), len(hashes)))):
            prefetch(slots, _get_home_slot(slots, hashes[min(index + np.uint64(PREFETCH_DISTANCE), last)]))
            slot = slots[_get_home_slot(slots, hashes[index])]
            is_hit = slot.hash == hashes[index]
            slot.frequency += np.uint32(is_hit)
            term_ids[index] = slot.term_id
            misses[miss_count] = index
            miss_count += np.uint64(not is_hit)
        for miss in range(miss_count):
            prefetch_entry = misses[min(miss + MISS_PREFETCH_DISTANCE, miss_count - ONE)]
            prefetch(slots, _get_home_slot(slots, hashes[prefetch_entry]) + SLOTS_PER_CACHE_LINE)
            entry = misses[miss]
            slot = slots[_find_slot(slots, hashes[entry])]
            if slot.hash == ZERO:
                slot.hash = hashes[entry]
                slot.term_id = size
                groups[size] = entry_groups[entry]
                text_offsets[size + 1] = _copy_term_text(
                    entry_text,
                    to_int64(spans[2 * entry]),
                    to_int64(spans[2 * entry + 1]),
                    entry_groups[entry] == BIGRAM_GROUP,
                    text,
                    text_offsets[size],
                )
                size += 1
            slot.frequency += 1
            term_ids[entry] = slot.term_id
    return len(hashes), size


@inline
def _copy_slot(source: np.ndarray, source_index: int, target: np.ndarray, target_index: int) -> None:
    old = source[np.uint64(source_index)]
    new = target[np.uint64(target_index)]
    new.hash = old.hash
    new.term_id = old.term_id
    new.frequency = old.frequency


@inline
def _compact_slots(slots: np.ndarray) -> int:
    """Move the occupied slots to the front without branching, and return their number."""
    size = 0
    for index in range(len(slots)):
        _copy_slot(slots, index, slots, size)
        size += slots[index].hash != ZERO
    return size


@kernel
def _rehash_slots(old_slots: OutSlots, new_slots: OutSlots) -> None:
    for index in range(_compact_slots(old_slots)):
        _copy_slot(old_slots, index, new_slots, to_int64(_find_slot(new_slots, old_slots[index].hash)))


@kernel
def _sort_slots(slots: OutSlots, hashes: OutU64, term_ids: OutU32, frequencies: OutU32) -> None:
    """Insertion sort, which is fast because only the few terms whose probe wrapped around move far."""
    for index in range(_compact_slots(slots)):
        term_hash = slots[index].hash
        target = np.uint64(index)
        while target and hashes[target - ONE] > term_hash:
            hashes[target] = hashes[target - ONE]
            term_ids[target] = term_ids[target - ONE]
            frequencies[target] = frequencies[target - ONE]
            target -= ONE
        hashes[target] = term_hash
        term_ids[target] = slots[index].term_id
        frequencies[target] = slots[index].frequency


@kernel
def _gather_terms(
    term_ids: U32,
    groups: U16,
    offsets: I64,
    text: U8,
    new_groups: OutU16,
    new_offsets: OutI64,
    new_text: OutU8,
) -> None:
    last = len(term_ids) - 1
    for index in range(len(term_ids)):
        prefetch_id = term_ids[np.uint64(min(index + 2 * PREFETCH_DISTANCE, last))]
        prefetch(groups, prefetch_id)
        prefetch(offsets, prefetch_id)
        prefetch(text, offsets[term_ids[np.uint64(min(index + PREFETCH_DISTANCE, last))]])
        term_id = np.uint64(term_ids[index])
        new_groups[index] = groups[term_id]
        new_offsets[index + 1] = copy_bytes(
            text, offsets[term_id], offsets[term_id + ONE], new_text, new_offsets[index]
        )
