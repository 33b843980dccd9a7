"""Stochastic gradient descent for softmax regression, with a learning rate that decays linearly to zero.

Each feature has one record in an array, so that reading it costs one cache miss:

    dense, for a feature of many classes   rate, the weight of every class
    sparse, for the others                 rate, entry count, then (column, weight) for each entry

Class c is column c + 1, as in a dense record. Column 0 has no gradient, and takes the unused entries.
"""

import math
from typing import NamedTuple

import numpy as np

from nbayes.native import F32, I64, U8, U16, U32, OutF32, OutU32, inline, kernel, to_int64
from nbayes.native.hashing import ONE
from nbayes.native.intrinsics import FLOAT_LANES, add_scaled_floats, prefetch
from nbayes.native.strings import compute_offsets
from nbayes.tuning.examples import Examples

TEXT_LEARNING_RATE = 7.0
CELL_LEARNING_RATE = 3.0
MARGIN = 3.0  # by which the true class's score should lead
MIN_ROW_ERROR = 0.003  # A row with a smaller error makes no update.
MIN_DENSE_GRADIENT = 0.01  # Dense records are updated for only the few classes with a larger gradient.
MIN_DENSE_ENTRIES = 8
MIN_DENSE_FRACTION = 0.125  # of the classes
TARGET_STEPS = 30_000  # A small dataset gets more epochs, to approach this.
# Held-out rows are learned last, with the learning rate that training had after this fraction of its steps.
HELD_OUT_PROGRESS = 0.25
TWO = np.uint64(2)


class Entries(NamedTuple):
    """The (feature, class) entries that have a weight. Feature f has `offsets[f]` to `offsets[f + 1]`."""

    offsets: np.ndarray
    classes: np.ndarray
    row_counts: np.ndarray  # float32; an entry that no training row has gets the weight 0
    is_text: np.ndarray  # by feature


class SgdTrainer:
    """The weights of a softmax regression during training."""

    def __init__(self, entries: Entries, class_count: int, initial_weights: np.ndarray | None = None) -> None:
        self._entries = entries
        self._class_count = class_count
        self._width = (class_count // FLOAT_LANES + 1) * FLOAT_LANES
        lengths = np.diff(entries.offsets)
        is_dense = lengths >= max(MIN_DENSE_ENTRIES, MIN_DENSE_FRACTION * class_count)
        self._dense_end = int(is_dense.sum()) * self._width
        sparse_sizes = np.where(is_dense, 0, 2 + 2 * lengths)
        self._starts = (self._dense_end + np.cumsum(sparse_sizes) - sparse_sizes).astype(np.uint32)
        self._starts[is_dense] = np.arange(0, self._dense_end, self._width)
        buffer = np.zeros(self._dense_end + int(sparse_sizes.sum()) + FLOAT_LANES, np.float32)
        # Dense records start at cache lines.
        self._records = buffer[-buffer.ctypes.data // buffer.itemsize % FLOAT_LANES :]
        self._records[self._starts] = _compute_learning_rates(entries, class_count)
        self._positions = np.empty(len(entries.classes), np.uint32)  # of the weights in `_records`
        _lay_out_entries(
            *entries[:3], self._starts, self._dense_end, self._records.view(np.uint32), self._positions
        )
        if initial_weights is not None:
            self._records[self._positions] = initial_weights

    def train(self, examples: Examples, schedule: np.ndarray, start: float = 0, end: float = 1) -> None:
        """Take one step for each row in `schedule`. These steps are the fractions `start` to `end` of all."""
        matrix = examples.matrix
        _run_sgd(
            schedule,
            np.linspace(1 - start, 1 - end, len(schedule), endpoint=False, dtype=np.float32),
            examples.classes,
            matrix.offsets,
            self._starts.take(matrix.features),
            matrix.values,
            self._class_count,
            self._dense_end,
            self._records,
            self._records.view(np.uint32),
            np.empty(self._width, np.float32),
            np.empty(self._width, np.uint32),
            np.empty(np.diff(matrix.offsets).max(initial=0), np.uint32),
        )

    def get_weights(self) -> np.ndarray:
        """Return each entry's weight, of shape (n_entries,)."""
        return self._records[self._positions] * (self._entries.row_counts > 0)


def build_schedule(row_weights: np.ndarray, epochs: int, seed: int = 0) -> np.ndarray:
    """Return each SGD step's row. A row's visits are proportional to its weight, and stratified over time."""
    expected_visits = epochs * row_weights
    expected_visits *= min(
        1, max(TARGET_STEPS, 1.25 * epochs * len(row_weights)) / max(1, expected_visits.sum())
    )
    generator = np.random.RandomState(seed)  # NumPy never changes this generator's stream.
    visits = (expected_visits + generator.random_sample(len(row_weights))).astype(np.int64)
    rows = np.repeat(np.arange(len(visits)), visits)
    visit_indices = np.arange(len(rows)) - compute_offsets(visits)[rows]
    return rows[
        np.argsort((visit_indices + generator.random_sample(len(rows))) / visits[rows], kind="stable")
    ]


def _compute_learning_rates(entries: Entries, class_count: int) -> np.ndarray:
    """Return each feature's rate. A term's grows with its largest absolute log-count ratio, as in NBSVM."""
    rates = np.zeros(len(entries.is_text), np.float32)
    mean = _compute_log_count_ratios(
        *entries[:3], entries.is_text.view(np.uint8), np.zeros(class_count, np.float32), rates
    )
    return np.where(
        entries.is_text, rates * np.float32(TEXT_LEARNING_RATE / mean), np.float32(CELL_LEARNING_RATE)
    )


@kernel
def _compute_log_count_ratios(
    offsets: I64, classes: U16, row_counts: F32, is_text: U8, odds: OutF32, ratios: OutF32
) -> float:
    """Fill in each term's largest ratio, and return their mean over occurrences. `odds` must be zeroed."""
    term_count = 0
    total = 0.0
    for feature in range(len(is_text)):
        previous_total = total
        for entry in range(offsets[feature], offsets[feature + is_text[feature]]):  # empty unless it is text
            odds[classes[entry]] += row_counts[entry]
            total += row_counts[entry]
        term_count += total > previous_total
    for label in range(len(odds)):
        odds[label] = (total - odds[label] + term_count) / (odds[label] + term_count)
    ratio_sum = 1e-9
    for feature in range(len(is_text)):
        first_entry = offsets[feature]
        end_entry = offsets[feature + is_text[feature]]
        frequency = 0.0
        largest = 1.0
        for index in range(first_entry, end_entry):
            frequency += row_counts[index]
        for index in range(first_entry, end_entry):
            ratio = (row_counts[index] + 1) / (frequency - row_counts[index] + 1) * odds[classes[index]]
            if row_counts[index] > 0:
                largest = max(largest, ratio, 1 / ratio)
        ratios[feature] = math.log(largest)
        ratio_sum += ratios[feature] * frequency
    return ratio_sum / max(total, 1e-9)


@kernel
def _lay_out_entries(
    offsets: I64,
    classes: U16,
    row_counts: F32,
    starts: U32,
    dense_end: int,
    records: OutU32,
    positions: OutU32,
) -> None:
    """Fill in `positions`, and the integers of the sparse records."""
    for feature in range(len(starts)):
        start = starts[feature]
        if start < dense_end:
            for entry in range(offsets[feature], offsets[feature + 1]):
                positions[entry] = start + 1 + classes[entry]
        else:
            records[start + 1] = offsets[feature + 1] - offsets[feature]
            for entry in range(offsets[feature], offsets[feature + 1]):
                positions[entry] = start + 3 + 2 * (entry - offsets[feature])
                records[positions[entry] - 1] = classes[entry] + 1 if row_counts[entry] else 0


@inline
def _get_sparse_entries(integers: np.ndarray, start: np.uint64) -> range:
    """Return the positions of a sparse record's columns. Each is followed by its weight."""
    return range(start + TWO, start + TWO + TWO * integers[start + ONE], TWO)


@inline
def _convert_to_gradient(scores: np.ndarray, class_count: int, true_column: int) -> None:
    """Replace the classes' `scores` with the gradient of the log loss."""
    scores[true_column] -= MARGIN
    max_score = scores[1]
    for column in range(ONE, np.uint64(class_count + 1)):
        max_score = max(max_score, scores[column])
    exp_of_zero_score = math.exp(-max_score)  # With many classes, most scores are zero.
    total = np.float32(0)
    for column in range(ONE, np.uint64(class_count + 1)):
        scores[column] = math.exp(scores[column] - max_score) if scores[column] else exp_of_zero_score
        total += scores[column]
    for column in range(ONE, np.uint64(class_count + 1)):
        scores[column] /= total
    scores[true_column] -= 1
    scores[0] = 0


@kernel
def _run_sgd(
    schedule: I64,
    decays: F32,
    classes: I64,
    offsets: I64,
    starts: U32,
    values: F32,
    class_count: int,
    dense_end: int,
    records: OutF32,
    integers: U32,
    scores: OutF32,
    active_columns: OutU32,
    order: OutU32,
) -> None:
    """Update `records`, of which `integers` is a view. `starts` has each nonzero's record."""
    last_step = len(schedule) - 1
    for step in range(len(schedule)):
        row = schedule[step]
        upcoming = schedule[min(step + 2, last_step)]
        for index in range(offsets[upcoming], offsets[upcoming + 1], FLOAT_LANES):
            prefetch(starts, index)
            prefetch(values, index)
        upcoming = schedule[min(step + 1, last_step)]
        for index in range(offsets[upcoming], offsets[upcoming + 1]):
            prefetch(records, starts[np.uint64(index)])
            prefetch(records, starts[np.uint64(index)] + FLOAT_LANES)

        # Partition the row's nonzeros, dense first, without a branch to mispredict.
        length = np.uint64(offsets[row + 1] - offsets[row])
        dense_count = np.uint64(0)
        sparse_start = length
        for index in range(offsets[row], offsets[row + 1]):
            order[dense_count] = order[sparse_start - ONE] = index
            is_dense = np.uint64(starts[np.uint64(index)] < dense_end)
            dense_count += is_dense
            sparse_start -= ONE - is_dense

        for offset in range(len(scores)):
            scores[offset] = 0
        for rank in range(dense_count):
            start = to_int64(starts[order[rank]])
            value = values[order[rank]]
            for offset in range(0, len(scores), FLOAT_LANES):
                add_scaled_floats(scores, offset, records, start + offset, value)
        for rank in range(dense_count, length):
            value = values[order[rank]]
            for position in _get_sparse_entries(integers, np.uint64(starts[order[rank]])):
                scores[integers[position]] += value * records[position + ONE]

        _convert_to_gradient(scores, class_count, classes[row] + 1)
        if -scores[classes[row] + 1] < MIN_ROW_ERROR:
            continue
        active_count = np.uint64(0)
        for column in range(ONE, np.uint64(class_count + 1)):
            active_columns[active_count] = column
            active_count += np.uint64(abs(scores[column]) > MIN_DENSE_GRADIENT)

        for rank in range(dense_count):
            record = np.uint64(starts[order[rank]])
            step_size = values[order[rank]] * records[record] * decays[step]
            for active in range(active_count):
                records[record + active_columns[active]] -= step_size * scores[active_columns[active]]
        for rank in range(dense_count, length):
            record = np.uint64(starts[order[rank]])
            step_size = values[order[rank]] * records[record] * decays[step]
            for position in _get_sparse_entries(integers, record):
                records[position + ONE] -= step_size * scores[integers[position]]
