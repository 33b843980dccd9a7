"""SIMD search for a byte in strings."""

import numpy as np

from nbayes.native import I64, U8, OutI64, inline, kernel
from nbayes.native.intrinsics import LANES, count_trailing_zeros, match_bytes
from nbayes.native.strings import StringArray


def find_first_byte(strings: StringArray, byte: int, other_byte: int) -> np.ndarray:
    """Return the offset in `strings.data` of each string's first `byte` or `other_byte`, or of its end."""
    offsets = np.empty(len(strings), np.int64)
    _find_in_strings(strings.data, strings.starts, strings.ends, byte, other_byte, offsets)
    return offsets


@kernel
def _find_in_strings(data: U8, starts: I64, ends: I64, byte: int, other_byte: int, offsets: OutI64) -> None:
    for row in range(len(starts)):
        offsets[row] = find_byte(data, starts[row], ends[row], byte, other_byte)


@inline
def find_byte(data: np.ndarray, offset: int, end: int, byte: int, other_byte: int) -> int:
    """Return the offset of the first `byte` or `other_byte` in `data[offset:end]`, or `end`."""
    while offset < end and offset + LANES <= len(data):
        matches = match_bytes(data, offset, byte) | match_bytes(data, offset, other_byte)
        if matches:
            return min(offset + count_trailing_zeros(matches), end)
        offset += LANES
    while offset < end and data[offset] != byte and data[offset] != other_byte:
        offset += 1
    return min(offset, end)
