"""Text normalization: converting UTF-8 to case-folded NFKD tokens, separated by spaces.

The character table ships with the package rather than coming from `unicodedata`, so that every Python
version tokenizes identically. `scripts/unicode_table.py` writes it.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nbayes.native import I64, U8, U32, OutI64, OutU8, inline, kernel, to_int64
from nbayes.native.intrinsics import LANES, count_trailing_zeros, fold_ascii
from nbayes.native.strings import StringArray

SPACE = 32
HEADROOM = 4 * LANES  # for one character's longest folded form, and the padding at the end
MAX_COMBINING_MARKS = 30  # Unicode's limit on a run of combining marks in stream-safe text
TABLE_PATH = Path(__file__).with_name("unicode.npz")
BLOCK_BITS = 7

# An entry's bit fields, from the highest: the offset of its folded form in `expansions` (0 if folding leaves
# it unchanged), its canonical combining class, and its category.
CATEGORY_MASK = 0xF
COMBINING_CLASS_SHIFT = 4
EXPANSION_SHIFT = 12

# Character categories
SEPARATOR = 0
LETTER = 1  # joins adjacent letters; includes digits and `_`
KATAKANA = 2  # joins only adjacent katakana
STANDALONE = 3  # a token by itself: scripts without spaces, and emoji
COMBINING_MARK = 4  # attaches to the previous character
PREFIX = 5  # attaches to the next character, as Thai's leading vowels do
REGIONAL_INDICATOR = 6  # Two form a country's flag.
SYMBOL = 7  # a token by itself if symbols are kept


def normalize_text(texts: StringArray, keep_symbols: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the folded bytes, padded with 2 * LANES spaces, and each text's end offset in them."""
    ends = np.empty(len(texts), np.int64)
    capacity = 2 * (int(texts.lengths.sum()) + len(texts) + HEADROOM)
    symbol_bit = 0x80 if keep_symbols else 0
    table = load_unicode_table()
    while True:
        folded = np.empty(capacity, np.uint8)
        size = _fold_texts(
            texts.data,
            texts.starts,
            texts.ends,
            table.blocks,
            table.entries,
            table.expansions,
            symbol_bit,
            folded,
            ends,
        )
        if size >= 0:
            folded[size : size + 2 * LANES] = SPACE
            return folded[: size + 2 * LANES], ends
        capacity *= 2


@inline
def _decode_utf8(data: np.ndarray, offset: int, end: int) -> tuple[int, int]:
    """Return the code point at `offset` and the next offset. It is memory-safe for invalid UTF-8."""
    lead_byte = to_int64(data[offset])
    if lead_byte < 0x80:
        return lead_byte, offset + 1
    size = 2
    if lead_byte >= 0xE0:
        size = 3 if lead_byte < 0xF0 else 4
    if lead_byte < 0xC0 or offset + size > end:
        return SPACE, offset + 1
    code_point = (lead_byte & (0x7F >> size)) << 6 | data[offset + 1] & 0x3F
    if size > 2:
        code_point = code_point << 6 | data[offset + 2] & 0x3F
    if size > 3:
        code_point = min(code_point << 6 | data[offset + 3] & 0x3F, 0x10FFFF)
    return code_point, offset + size


@inline
def _encode_utf8(code_point: int, folded: np.ndarray, offset: int) -> int:
    """Write `code_point` to `folded[offset:]`, and return the next offset."""
    if code_point < 0x80:
        folded[offset] = code_point
        return offset + 1
    size = 2
    if code_point >= 0x800:
        size = 3 if code_point < 0x10000 else 4
    folded[offset] = 0xFF00 >> size | code_point >> 6 * (size - 1)
    if size > 3:
        folded[offset + size - 3] = 0x80 | code_point >> 12 & 0x3F
    if size > 2:
        folded[offset + size - 2] = 0x80 | code_point >> 6 & 0x3F
    folded[offset + size - 1] = 0x80 | code_point & 0x3F
    return offset + size


@inline
def _get_entry(blocks: np.ndarray, entries: np.ndarray, code_point: int) -> int:
    return to_int64(
        entries[blocks[np.uint64(code_point >> BLOCK_BITS)] + np.uint64(code_point & (1 << BLOCK_BITS) - 1)]
    )


@inline
def _insert_combining_mark(
    blocks: np.ndarray, entries: np.ndarray, code_point: int, folded: np.ndarray, offset: int
) -> int:
    """Insert a combining mark before any marks of a higher combining class, and return the new end."""
    combining_class = _get_entry(blocks, entries, code_point) >> COMBINING_CLASS_SHIFT & 0xFF
    end = _encode_utf8(code_point, folded, offset)
    for _ in range(MAX_COMBINING_MARKS if combining_class else 0):
        previous_offset = offset - 1
        while folded[previous_offset] & 0xC0 == 0x80:
            previous_offset -= 1
        previous = _decode_utf8(folded, previous_offset, offset)[0]
        if _get_entry(blocks, entries, previous) >> COMBINING_CLASS_SHIFT & 0xFF <= combining_class:
            break
        _encode_utf8(previous, folded, _encode_utf8(code_point, folded, previous_offset))
        offset = previous_offset
    return end


@kernel
def _fold_texts(
    data: U8,
    starts: I64,
    ends: I64,
    blocks: U32,
    entries: U32,
    expansions: U32,
    symbol_bit: int,
    folded: OutU8,
    folded_ends: OutI64,
) -> int:
    """Fold each text into `folded`. Return the number of bytes written, or -1 if they don't fit."""
    size = 0
    for row in range(len(starts)):
        offset = starts[row]
        end = ends[row]
        token_category = SEPARATOR  # the category of the current token
        while offset < end:
            if size + HEADROOM > len(folded):
                return -1
            if data[offset] < 0x80 and token_category <= LETTER and offset + LANES <= len(data):
                run_start = offset  # The fast path folds ASCII a vector at a time.
                limit = min(end, len(data) - LANES, offset + len(folded) - size - HEADROOM)
                slow_path_mask = fold_ascii(data, offset, folded, size, symbol_bit)
                while not slow_path_mask and offset + LANES <= limit:
                    offset += LANES
                    size += LANES
                    slow_path_mask = fold_ascii(data, offset, folded, size, symbol_bit)
                ascii_length = min(count_trailing_zeros(slow_path_mask), end - offset)
                offset += ascii_length
                size += ascii_length
                if offset > run_start:
                    token_category = SEPARATOR if folded[size - 1] == SPACE else LETTER
                    continue
            code_point, offset = _decode_utf8(data, offset, end)
            entry = _get_entry(blocks, entries, code_point)
            expansion = entry >> EXPANSION_SHIFT
            for index in range(expansions[expansion] if expansion else 1):
                if expansion:
                    code_point = to_int64(expansions[expansion + 1 + index])
                    entry = _get_entry(blocks, entries, code_point)
                category = entry & CATEGORY_MASK
                if category == SYMBOL:
                    category = STANDALONE if symbol_bit else SEPARATOR
                if category == COMBINING_MARK:
                    if token_category != SEPARATOR:
                        size = _insert_combining_mark(blocks, entries, code_point, folded, size)
                    continue
                if (token_category == PREFIX and category == STANDALONE) or (
                    token_category == REGIONAL_INDICATOR and category == REGIONAL_INDICATOR
                ):
                    category = STANDALONE
                elif token_category != SEPARATOR and (category != token_category or category > KATAKANA):
                    folded[size] = SPACE
                    size += 1
                if category != SEPARATOR:
                    size = _encode_utf8(code_point, folded, size)
                token_category = category
        if size + HEADROOM > len(folded):
            return -1
        folded[size] = SPACE
        size += 1
        folded_ends[row] = size
    return size


class UnicodeTable(NamedTuple):
    """A two-stage lookup table of each code point's category, combining class and folded form."""

    blocks: np.ndarray  # code point >> BLOCK_BITS → the start of its entries
    entries: np.ndarray
    expansions: np.ndarray  # a count, then that many code points


@cache
def load_unicode_table() -> UnicodeTable:
    with np.load(TABLE_PATH) as arrays:
        return UnicodeTable(**arrays)
