"""The 64-bit hash function for terms and rows.

Stored counts are keyed by these hashes, so any change to their values needs a new format version.
"""

import numpy as np

from nbayes.native import inline
from nbayes.native.intrinsics import load_word, multiply_and_fold

# Mixing constants: the fractional parts of the square roots of 2, 3, 5 and 7.
ROOT2 = np.uint64(0x6A09E667F3BCC909)
ROOT3 = np.uint64(0xBB67AE8584CAA73B)
ROOT5 = np.uint64(0x3C6EF372FE94F82B)
ROOT7 = np.uint64(0xA54FF53A5F1D36F1)
ZERO = np.uint64(0)
ONE = np.uint64(1)
LOW_BYTE_MASKS = np.array([(1 << 8 * byte_count) - 1 for byte_count in range(9)], np.uint64)

PADDING_BYTES = 16  # `hash_bytes` may read this far past a string's end
PREFETCH_DISTANCE = 64  # how many probes ahead to prefetch


@inline
def hash_bytes(data: np.ndarray, start: int, end: int, seed: np.uint64) -> np.uint64:
    """Return the hash of `data[start:end]`. It is never zero, which denotes an empty hash table slot.

    Strings of up to 16 bytes are hashed without branching.
    """
    length = end - start
    while end - start > 16:
        seed = multiply_and_fold(load_word(data, start) ^ ROOT2, load_word(data, start + 8) ^ ROOT3 ^ seed)
        start += 16
    first_length = min(end - start, 8)
    first = load_word(data, start) & LOW_BYTE_MASKS[np.uint64(first_length)]
    second = load_word(data, start + 8) & LOW_BYTE_MASKS[np.uint64(end - start - first_length)]
    return combine_hashes(multiply_and_fold(first ^ ROOT2, second ^ ROOT3 ^ seed), np.uint64(length))


@inline
def combine_hashes(first: np.uint64, second: np.uint64) -> np.uint64:
    """Return a nonzero hash of two hashes, which depends on their order."""
    return max(multiply_and_fold(first ^ ROOT5, second ^ ROOT7), ONE)
