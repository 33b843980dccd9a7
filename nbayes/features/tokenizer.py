"""Tokenization: splitting normalized text into words and bigrams, and weighting them."""

import math
from dataclasses import replace

import numpy as np

from nbayes.errors import DataError
from nbayes.features.normalization import SPACE, normalize_text
from nbayes.features.terms import BIGRAM_GROUP, UNIT_LENGTH, UNWEIGHTED, WORD_GROUP, FeatureSpec, Terms
from nbayes.native import I64, U8, U32, U64, OutI64, OutU16, OutU32, OutU64, inline, kernel, to_int64
from nbayes.native.hashing import ONE, ZERO, combine_hashes, hash_bytes
from nbayes.native.intrinsics import LANES, count_set_bits, count_trailing_zeros, match_bytes, match_digits
from nbayes.native.strings import StringArray
from nbayes.schema.batch import Rows

SUBLINEAR_TF = 1 + np.log(np.arange(256).clip(1))  # the sublinear term frequency of each small count


def extract_text_terms(rows: Rows, spec: FeatureSpec) -> list[Terms]:
    """Return the weighted words and bigrams of each text column, or of all as one bag of words."""
    documents = rows.text if spec.by_column else [StringArray.join(rows.text, " ")]
    return [
        replace(_apply_weighting(tokenize(texts, spec.symbols, spec.split_digits), spec), column=column)
        for column, texts in enumerate(documents)
    ]


def _apply_weighting(terms: Terms, spec: FeatureSpec) -> Terms:
    if spec.weighting == "counts" and not spec.bigrams:
        return terms
    terms = count_distinct_terms(terms, spec.bigrams)
    if spec.weighting == "unit":
        scale_to_unit_length(terms.offsets, terms.weights)
    return replace(terms, weights=UNWEIGHTED) if spec.weighting == "presence" else terms


def tokenize(texts: StringArray, symbols: bool, split_digits: bool = False) -> Terms:
    """Return an entry for every word in `texts`, in order, including repeats.

    With `symbols`, each of `!?$£€%` is a word. With `split_digits`, letters and digits are separated.
    """
    text, row_ends = normalize_text(texts, symbols)
    if len(text) >> 32:
        raise DataError("A record is over 4 GB once its text is normalised.")
    spans = np.empty(2 * len(text) if split_digits else len(text), np.uint32)
    word_count = _find_words(text, split_digits, spans)
    offsets = np.empty(len(row_ends) + 1, np.int64)
    hashes = np.empty(word_count, np.uint64)
    _hash_words(text, spans, row_ends, offsets, hashes)
    return Terms(
        offsets=offsets,
        hashes=hashes,
        groups=np.zeros(word_count, np.uint16),
        weights=UNWEIGHTED,
        text=text,
        spans=spans[: 2 * word_count],
    )


def count_distinct_terms(terms: Terms, bigrams: bool) -> Terms:
    """Return each row's distinct words, and its `bigrams` if requested, weighted by their counts."""
    entries_per_word = 2 if bigrams else 1
    max_row_entries = entries_per_word * int(np.diff(terms.offsets).max(initial=0))
    capacity = entries_per_word * len(terms)
    offsets = np.empty_like(terms.offsets)
    hashes = np.empty(capacity, np.uint64)
    groups = np.empty(capacity, np.uint16)
    counts = np.empty(capacity, np.uint32)
    spans = np.empty(2 * capacity, np.uint32)
    slots = np.zeros(1 << max(14, (2 * max_row_entries).bit_length()), np.uint32)
    _count_distinct(
        terms.offsets, terms.hashes, terms.spans, bigrams, slots, offsets, hashes, groups, counts, spans
    )
    size = offsets[-1]
    return Terms(
        offsets=offsets,
        hashes=hashes[:size],
        groups=groups[:size],
        weights=counts[:size],
        text=terms.text,
        spans=spans[: 2 * size],
        is_text=terms.is_text,
    )


@inline
def _compute_sublinear_tf(count: np.uint32) -> float:
    # With `log` instead of `log1p`, LLVM would call it for every count rather than branch.
    return SUBLINEAR_TF[count] if count < len(SUBLINEAR_TF) else 1 + math.log1p(count - 1)


@kernel
def scale_to_unit_length(offsets: I64, weights: OutU32) -> None:
    """Replace each count in `weights` by 1 + log(count), and scale each row to the L2 norm UNIT_LENGTH."""
    for row in range(len(offsets) - 1):
        start = np.uint64(offsets[row])
        end = np.uint64(offsets[row + 1])
        squared_norm = 0.0
        for entry in range(start, end):
            squared_norm += _compute_sublinear_tf(weights[entry]) ** 2
        scale = UNIT_LENGTH / math.sqrt(squared_norm)
        for entry in range(start, end):
            weights[entry] = max(1, to_int64(_compute_sublinear_tf(weights[entry]) * scale + 0.5))


@kernel
def _find_words(text: U8, split_digits: bool, spans: OutU32) -> int:
    """Write each word's start and end to `spans`, and return the number of words.

    Each step computes bit masks for 64 bytes. The carries hold the last bits of the previous step.
    """
    boundary_count = word_carry = digit_carry = ZERO
    for offset in range(0, len(text) - LANES + 1, LANES):
        in_word = ~match_bytes(text, offset, SPACE)
        boundaries = in_word ^ (in_word << ONE | word_carry)
        digits = match_digits(text, offset) if split_digits else ZERO
        splits = in_word & ~boundaries & (digits ^ (digits << ONE | digit_carry))
        word_carry = in_word >> np.uint64(LANES - 1)
        digit_carry = digits >> np.uint64(LANES - 1)
        cursor = boundary_count
        boundary_count += count_set_bits(boundaries) + (count_set_bits(splits) << ONE)
        boundaries |= splits
        while splits and boundaries:  # Between a letter and a digit, one word ends and another starts.
            spans[cursor] = spans[cursor + ONE] = offset + count_trailing_zeros(boundaries)
            cursor += ONE + (splits >> np.uint64(count_trailing_zeros(boundaries)) & ONE)
            boundaries &= boundaries - ONE
        while (
            boundaries
        ):  # Always writing 8, with the excess overwritten later, makes the branch predictable.
            for _ in range(8):
                spans[cursor] = offset + count_trailing_zeros(boundaries)
                cursor += ONE
                boundaries &= boundaries - ONE
    return to_int64(boundary_count) // 2


@kernel
def _hash_words(text: U8, spans: U32, row_ends: I64, offsets: OutI64, hashes: OutU64) -> None:
    """Hash each word, and write the index of each row's first word to `offsets`."""
    for word in range(len(hashes)):
        hashes[word] = hash_bytes(text, to_int64(spans[2 * word]), to_int64(spans[2 * word + 1]), ZERO)
    offsets[0] = word = 0
    for row in range(len(row_ends)):
        while word + 8 < len(hashes) and spans[2 * (word + 8)] < row_ends[row]:
            word += 8
        while word < len(hashes) and spans[2 * word] < row_ends[row]:
            word += 1
        offsets[row + 1] = word


@kernel
def _count_distinct(
    word_offsets: I64,
    word_hashes: U64,
    word_spans: U32,
    bigrams: bool,
    slots: OutU32,
    offsets: OutI64,
    hashes: OutU64,
    groups: OutU16,
    counts: OutU32,
    spans: OutU32,
) -> None:
    """Count each row's distinct terms in the hash table `slots`, with linear probing.

    A slot holds an entry's index plus one. Entries of earlier rows count as empty, so it is never cleared.
    """
    mask = np.uint64(len(slots) - 1)
    offsets[0] = size = 0
    for row in range(len(word_offsets) - 1):
        row_start = size
        for is_bigram in range(1 + bigrams):
            for word in range(word_offsets[row], word_offsets[row + 1] - is_bigram):
                key = (
                    combine_hashes(word_hashes[word], word_hashes[word + 1])
                    if is_bigram
                    else word_hashes[word]
                )
                slot = key & mask
                while slots[slot] > row_start and hashes[slots[slot] - ONE] != key:
                    slot = (slot + ONE) & mask
                if slots[slot] > row_start:
                    counts[slots[slot] - ONE] += 1
                    continue
                hashes[size] = key
                groups[size] = BIGRAM_GROUP if is_bigram else WORD_GROUP
                counts[size] = 1
                spans[2 * size] = word_spans[2 * word]
                spans[2 * size + 1] = word_spans[2 * (word + is_bigram) + 1]
                size += 1
                slots[slot] = size
        offsets[row + 1] = size
