"""Exact sums of 1, x and x² for Gaussian columns, stored as integer counts.

Each sum is split into partial sums of the form ±count × 2^shift. A partial sum is the count of a numeric
term whose key encodes the power, the sign and the shift, so moments are added and subtracted as words are.
"""

import itertools
from collections.abc import Iterable
from typing import Annotated, NamedTuple

import numpy as np

from nbayes.counts.matrix import EMPTY_COUNTS, Addend, CountMatrix, sum_counts
from nbayes.counts.vocabulary import Vocabulary
from nbayes.features.categorical import extract_cell_terms
from nbayes.features.numeric import decode_numbers, encode_numbers
from nbayes.features.terms import FeatureSpec
from nbayes.native import F64, U32, kernel, make_writable_array_type, to_int64

OutSums = Annotated[np.ndarray, make_writable_array_type(np.int64, 2)]

MANTISSA_BITS = 53
LIMB_BITS = 14  # while accumulating
WIDE_LIMB_BITS = 56  # in merged sums
WEIGHT_BITS = 64
# A bucket's partial sums: one for 1, two for the mantissa, and seven for the products of its four limbs.
PARTIAL_POWERS = np.array([0, 1, 1, 2, 2, 2, 2, 2, 2, 2])
PARTIAL_SHIFTS = LIMB_BITS * np.array([0, 0, 2, 0, 1, 2, 3, 4, 5, 6])
EXPONENT_BIAS = 2048
BUCKETS_PER_CLASS = 1 << 13  # one for each biased exponent and sign
KEY_BIAS = 1 << 15  # makes any key positive
BYTES_PER_BUCKET = 1600  # peak memory in `MomentAccumulator.to_counts`


class MomentAccumulator:
    """Accumulates partial sums in a bucket for each column, class, weight bit, exponent and sign."""

    def __init__(self, spec: FeatureSpec) -> None:
        self._first_group = spec.first_numeric_group
        self._buckets = Vocabulary()
        self._sums = np.zeros((0, len(PARTIAL_POWERS)), np.int64)

    @property
    def nbytes(self) -> int:
        return self._buckets.size * BYTES_PER_BUCKET

    def add(self, values: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Add `values`, of shape (n_rows, n_columns), with the rows' `classes` and fixed-point `weights`."""
        if weights is None:
            self._add_for_weight_bit(values, classes, 0)
            return
        # Multiplying by the weight would overflow the sums, so a row is added once for each of its set bits.
        for bit in range(int(weights.max(initial=0)).bit_length()):
            if (has_bit := weights >> bit & 1 > 0).any():
                self._add_for_weight_bit(values[has_bit], classes[has_bit], bit)

    def _add_for_weight_bit(self, values: np.ndarray, classes: np.ndarray, bit: int) -> None:
        mantissas, exponents = np.frexp(values)
        is_missing = np.isnan(values)
        first_buckets = (classes * WEIGHT_BITS + bit)[:, None] * float(BUCKETS_PER_CLASS)
        keys = first_buckets + (2 * (exponents + EXPONENT_BIAS) + (values < 0))
        keys[is_missing] = np.nan
        terms = extract_cell_terms(encode_numbers(keys), self._first_group)
        bucket_ids = np.empty(len(terms), np.uint32)
        self._buckets.assign_ids(terms, bucket_ids)
        if len(self._sums) < self._buckets.size:
            self._sums = np.pad(self._sums, ((0, self._buckets.size), (0, 0)))
        _add_partial_sums(mantissas[~is_missing], bucket_ids, self._sums)

    def to_counts(self, class_ranks: np.ndarray) -> CountMatrix:
        """Return the partial sums as counts of numeric terms, with class id c mapped to `class_ranks[c]`."""
        if not self._buckets.size:
            return EMPTY_COUNTS
        class_bits, buckets = np.divmod(
            decode_numbers(self._buckets.texts).astype(np.int64), BUCKETS_PER_CLASS
        )
        classes, weight_bits = np.divmod(class_bits, WEIGHT_BITS)
        exponents, is_negative = np.divmod(buckets[:, None], 2)
        shifts = (
            PARTIAL_POWERS * (exponents - EXPONENT_BIAS - MANTISSA_BITS)
            + PARTIAL_SHIFTS
            + weight_bits[:, None]
        )
        # An entry packs the feature group, key and class of a partial sum into 16 bits each.
        entries = (_encode_keys(PARTIAL_POWERS, shifts, is_negative) + KEY_BIAS) << 16
        entries += (self._buckets.groups.astype(np.int64) << 32 | class_ranks[classes])[:, None]
        sums = self._sums[: len(entries)]
        entries = entries[sums > 0]
        order = np.argsort(entries)
        entries, entry_starts = _find_runs(entries[order])
        terms, term_starts = _find_runs(entries >> 16)
        return CountMatrix.from_numbers(
            values=(terms & 0xFFFF) - float(KEY_BIAS),
            groups=terms >> 16,
            lengths=np.diff(term_starts, append=len(entries)),
            classes=entries & 0xFFFF,
            counts=np.add.reduceat(sums[sums > 0][order], entry_starts),
        )


class ExactSums(NamedTuple):
    """Sums of 1, x and x² as Python integers: Σ x^p is `sums[column, p, class] / scales[column] ** p`."""

    sums: np.ndarray  # (n_columns, 3, n_classes)
    fraction_bits: np.ndarray  # (n_columns,): the fixed-point precision of x

    @property
    def scales(self) -> np.ndarray:
        return 1 << self.fraction_bits.astype(object)

    @classmethod
    def from_counts(cls, chunks: Iterable[CountMatrix], spec: FeatureSpec, class_count: int) -> "ExactSums":
        """Return the total of the partial sums in `chunks`."""
        sums = np.zeros((len(spec.schema.numeric), 3, class_count), object)
        fraction_bits = np.zeros(len(sums), np.int64)
        for chunk in chunks:
            shifts, low_bits = np.divmod(decode_numbers(chunk.texts).astype(np.int64), 8)
            powers, is_negative = np.divmod(low_bits, 2)
            columns = chunk.groups.astype(np.int64) - spec.first_numeric_group
            previous_bits = fraction_bits.copy()
            np.maximum.at(fraction_bits, columns, -(shifts // powers.clip(1)))
            rescaled = np.flatnonzero(fraction_bits > previous_bits)
            added_bits = (fraction_bits - previous_bits)[rescaled]
            sums[rescaled] <<= np.outer(added_bits, range(3))[:, :, None].astype(object)
            values = (chunk.counts.astype(np.int64) * chunk.repeat_per_entry(1 - 2 * is_negative)).astype(
                object
            )
            values <<= chunk.repeat_per_entry(shifts + powers * fraction_bits[columns]).astype(object)
            indices = chunk.repeat_per_entry(3 * columns + powers) * class_count + chunk.classes
            np.add.at(sums.reshape(-1), indices, values)
        return cls(sums, fraction_bits)

    def to_counts(self, spec: FeatureSpec) -> CountMatrix:
        """Return the sums as counts of wide limbs, which takes a tenth of the accumulator's terms."""
        # The axes are column, power, sign and class.
        remainders = np.stack([np.maximum(self.sums, 0), np.maximum(-self.sums, 0)], axis=2)
        addends = []
        for shift in itertools.count(0, WIDE_LIMB_BITS):
            limbs = (remainders & (1 << WIDE_LIMB_BITS) - 1).astype(np.int64)
            columns, powers, is_negative = np.nonzero(limbs.any(axis=3))
            limbs = limbs[columns, powers, is_negative]
            counts = CountMatrix.from_numbers(
                values=_encode_keys(powers, shift - powers * self.fraction_bits[columns], is_negative).astype(
                    float
                ),
                groups=spec.first_numeric_group + columns,
                lengths=np.count_nonzero(limbs, axis=1),
                classes=np.nonzero(limbs)[1],
                counts=limbs[limbs > 0],
            )
            addends.append(Addend(counts))
            remainders >>= WIDE_LIMB_BITS
            if not remainders.any():
                break
        return sum_counts(addends)


def _encode_keys(powers: np.ndarray, shifts: np.ndarray, is_negative: np.ndarray) -> np.ndarray:
    return shifts * 8 + powers * 2 + np.where(powers == 1, is_negative, 0)


def _find_runs(sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values in `sorted_values`, and the first index of each."""
    starts = np.flatnonzero(np.diff(sorted_values, prepend=-1))
    return sorted_values[starts], starts


@kernel
def _add_partial_sums(mantissas: F64, bucket_ids: U32, bucket_sums: OutSums) -> None:
    """Add 1, m and m² to each mantissa's bucket. The limbs of m are a, b, c and d, from the lowest."""
    mask = (1 << LIMB_BITS) - 1
    for index in range(len(bucket_ids)):
        mantissa = to_int64(abs(mantissas[index]) * 2.0**MANTISSA_BITS)
        sums = bucket_sums[bucket_ids[index]]
        a = mantissa & mask
        b = mantissa >> LIMB_BITS & mask
        c = mantissa >> 2 * LIMB_BITS & mask
        d = mantissa >> 3 * LIMB_BITS
        square = (
            a * a,
            2 * a * b,
            2 * a * c + b * b,
            2 * (a * d + b * c),
            2 * b * d + c * c,
            2 * c * d,
            d * d,
        )
        sums[0] += 1
        sums[1] += a + (b << LIMB_BITS)
        sums[2] += c + (d << LIMB_BITS)
        for limb in range(len(square)):
            sums[3 + limb] += square[limb]
