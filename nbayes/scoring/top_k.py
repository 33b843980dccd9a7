"""Each row's top classes among some shards, in a form that combines exactly with that of other shards."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import numpy as np

from nbayes.native import (
    F64,
    U16,
    Matrix,
    OutF64,
    OutMatrix,
    inline,
    kernel,
    make_readonly_array_type,
    make_writable_array_type,
)

Classes = Annotated[np.ndarray, make_readonly_array_type(np.uint16, 2)]
OutClasses = Annotated[np.ndarray, make_writable_array_type(np.uint16, 2)]

MIN_EXPONENT = -60.0  # 65,000 classes this far below the top score don't change a float64 sum.
SIGNIFICANT_DIGITS = 7
NO_CLASS = 0xFFFF
LN2_HIGH = round(math.log(2) * 2**32) / 2**32  # has few enough bits that its multiples are exact
LN2_LOW = float(Decimal(2).ln() - Decimal(LN2_HIGH))
TAYLOR_COEFFICIENTS = np.array([1 / math.factorial(power) for power in range(12)])


@dataclass(frozen=True, slots=True)
class TopK:
    classes: np.ndarray  # (n_rows, n_ranks); a tie goes to the smaller class index
    scores: np.ndarray  # (n_rows, n_ranks)
    normalizers: np.ndarray  # (n_rows,): Σ exp(score - top score) over all classes, including unlisted ones

    @classmethod
    def empty(cls, row_count: int, rank_count: int) -> "TopK":
        shape = (row_count, rank_count)
        return cls(np.empty(shape, np.uint16), np.empty(shape), np.empty(row_count))

    def __getitem__(self, rows: slice | np.ndarray) -> "TopK":
        return TopK(self.classes[rows], self.scores[rows], self.normalizers[rows])

    def keep_top_class(self) -> "TopK":
        return TopK(self.classes[:, :1], self.scores[:, :1], self.normalizers)

    def combine(self, other: "TopK", top: int) -> "TopK":
        """Return the `top` classes of both rankings, which must have no class in common."""
        merged = TopK.empty(len(self.normalizers), min(top, self.classes.shape[1] + other.classes.shape[1]))
        _merge_rankings(
            self.classes,
            self.scores,
            self.normalizers,
            other.classes,
            other.scores,
            other.normalizers,
            merged.classes,
            merged.scores,
            merged.normalizers,
        )
        return merged


def round_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Return `probabilities` to `SIGNIFICANT_DIGITS` digits. Further digits may depend on the sharding."""
    values = probabilities.flatten()
    _round_in_place(values)
    return values.reshape(probabilities.shape)


@inline
def _sum_four_terms(first: int, x: float, square: float) -> float:
    low = TAYLOR_COEFFICIENTS[first] + TAYLOR_COEFFICIENTS[first + 1] * x
    return low + (TAYLOR_COEFFICIENTS[first + 2] + TAYLOR_COEFFICIENTS[first + 3] * x) * square


@inline
def _exp(x: float) -> float:
    """Return exp(x) for x from MIN_EXPONENT to 0, by range reduction and a Taylor series (Estrin's scheme).

    Unlike `math.exp`, it vectorizes, which saves 17 to 32% of a prediction's CPU time with 1,000 classes.
    """
    exponent = np.floor(x * (1 / LN2_HIGH) + 0.5)
    remainder = x - exponent * LN2_HIGH - exponent * LN2_LOW
    square = remainder * remainder
    fourth = square * square
    tail = _sum_four_terms(4, remainder, square) + _sum_four_terms(8, remainder, square) * fourth
    power_of_two = np.int64((np.int32(exponent) + 1023) << 52).view(np.float64)
    return (_sum_four_terms(0, remainder, square) + tail * fourth) * power_of_two


@inline
def _ranks_lower(score: float, class_index: int, other_score: float, other_class_index: int) -> bool:
    return (score < other_score) | ((score == other_score) & (class_index > other_class_index))


@inline
def _replace_root(classes: np.ndarray, scores: np.ndarray, size: int, class_index: int, score: float) -> None:
    """Replace the root of a min-heap, and sift it down."""
    node = 0
    while 2 * node + 1 < size:
        left = 2 * node + 1
        right = min(2 * node + 2, size - 1)
        child = left + _ranks_lower(scores[right], classes[right], scores[left], classes[left])
        if not _ranks_lower(scores[child], classes[child], score, class_index):
            break
        classes[node] = classes[child]
        scores[node] = scores[child]
        node = child
    classes[node] = class_index
    scores[node] = score


@inline
def _select_top(
    scores: np.ndarray,
    classes: np.ndarray,
    shifts: np.ndarray,
    top_classes: np.ndarray,
    top_scores: np.ndarray,
) -> None:
    """Fill `top_classes` and `top_scores` in descending order, by heap selection and heapsort."""
    size = len(top_classes)
    threshold = -np.inf
    for rank in range(size):
        top_classes[rank] = NO_CLASS
        top_scores[rank] = threshold
    for column in range(len(classes)):
        score = scores[column] + shifts[column] if len(shifts) else scores[column]
        if column < size or score > threshold:
            _replace_root(top_classes, top_scores, size, classes[column], score)
            threshold = top_scores[0]
    for last in range(size - 1, 0, -1):
        class_index = top_classes[last]
        score = top_scores[last]
        top_classes[last] = top_classes[0]
        top_scores[last] = top_scores[0]
        _replace_root(top_classes, top_scores, last, class_index, score)


@kernel
def rank_classes(
    scores: OutMatrix,
    classes: U16,
    shifts: F64,
    top_classes: OutClasses,
    top_scores: OutMatrix,
    normalizers: OutF64,
    max_scores: OutF64,
) -> None:
    """Find each row's top classes and softmax normalizer. Any `shifts` affect only the ranking.

    `scores`, whose width is a multiple of 4, is overwritten with exp(score - `max_scores`).
    """
    for row in range(len(normalizers)):
        values = scores[row]
        _select_top(values, classes, shifts, top_classes[row], top_scores[row])
        max_score = values[0] if len(shifts) else top_scores[row, 0]
        for column in range(len(shifts)):
            max_score = max(max_score, values[column])
        max_scores[row] = max_score
        for column in range(len(values)):
            exponent = values[column] - max_score if column < len(classes) else MIN_EXPONENT
            values[column] = _exp(exponent if exponent > MIN_EXPONENT else MIN_EXPONENT)
        even_sum = odd_sum = 0.0
        for column in range(0, len(values), 4):
            even_sum += values[column] + values[column + 2]
            odd_sum += values[column + 1] + values[column + 3]
        scale = math.exp(max_score - top_scores[row, 0]) if len(shifts) else 1.0
        normalizers[row] = (even_sum + odd_sum) * scale


@kernel
def _merge_rankings(
    left_classes: Classes,
    left_scores: Matrix,
    left_normalizers: F64,
    right_classes: Classes,
    right_scores: Matrix,
    right_normalizers: F64,
    classes: OutClasses,
    scores: OutMatrix,
    normalizers: OutF64,
) -> None:
    for row in range(len(normalizers)):
        left = right = 0
        for rank in range(classes.shape[1]):
            take_left = right == right_classes.shape[1]
            if left < left_classes.shape[1] and not take_left:
                margin = left_scores[row, left] - right_scores[row, right]
                take_left = margin > 0 or (
                    margin == 0 and left_classes[row, left] < right_classes[row, right]
                )
            if take_left:
                classes[row, rank] = left_classes[row, left]
                scores[row, rank] = left_scores[row, left]
                left += 1
            else:
                classes[row, rank] = right_classes[row, right]
                scores[row, rank] = right_scores[row, right]
                right += 1
        normalizers[row] = left_normalizers[row] * math.exp(left_scores[row, 0] - scores[row, 0])
        normalizers[row] += right_normalizers[row] * math.exp(right_scores[row, 0] - scores[row, 0])


@kernel
def _round_in_place(values: OutF64) -> None:
    for index in range(len(values)):
        # Powers of ten are exact up to 10²², so the quotient prints as exactly these digits.
        scale = 10.0**SIGNIFICANT_DIGITS
        while values[index] * scale < 10.0 ** (SIGNIFICANT_DIGITS - 1) and scale < 1e22:
            scale *= 10
        values[index] = math.floor(values[index] * scale + 0.5) / scale
