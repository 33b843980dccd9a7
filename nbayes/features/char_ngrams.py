"""Character n-grams of words: 3 or 4 characters, with word boundary markers, as in `<ref` or `nd>`.

A misspelled, truncated or inflected word has most of its n-grams in common with the word in the vocabulary.
"""

from dataclasses import replace

import numpy as np

from nbayes.features.terms import UNIT_LENGTH, WORD_GROUP, Terms
from nbayes.native import I64, U8, OutI64, OutU32, OutU64, kernel
from nbayes.native.hashing import ROOT5, hash_bytes
from nbayes.native.strings import StringArray, compute_offsets

MIN_NGRAM_LENGTH = 3
MAX_NGRAM_LENGTH = 4
MAX_WORD_BYTES = 48  # A longer word is an identifier or a blob, and has no n-grams.

# These avoid `StringArray.from_list`, which would load a kernel at import.
_START_MARKER = StringArray(np.frombuffer(b"<", np.uint8), np.array([0]), np.array([1]))
_END_MARKER = StringArray(np.frombuffer(b">", np.uint8), np.array([0]), np.array([1]))


def extract_word_char_ngrams(words: StringArray, group: int) -> Terms:
    """Return a row of n-grams for each word, with equal weights whose L2 norm is UNIT_LENGTH."""
    short_words = replace(words, ends=np.where(words.lengths > MAX_WORD_BYTES, words.starts, words.ends))
    marked_words = StringArray.concatenate_elementwise([_START_MARKER, short_words, _END_MARKER], len(words))
    capacity = (MAX_NGRAM_LENGTH - MIN_NGRAM_LENGTH + 1) * int(short_words.lengths.sum())
    character_offsets = np.empty(MAX_WORD_BYTES + 3, np.int64)
    offsets = np.empty(len(words) + 1, np.int64)
    hashes = np.empty(capacity, np.uint64)
    spans = np.empty(2 * capacity, np.uint32)
    weights = np.empty(capacity, np.uint32)
    size = _hash_ngrams(
        marked_words.data,
        marked_words.starts,
        marked_words.ends,
        character_offsets,
        offsets,
        hashes,
        spans,
        weights,
    )
    return Terms(
        offsets=offsets,
        hashes=hashes[:size],
        groups=np.full(size, group, np.uint16),
        weights=weights[:size],
        text=marked_words.data,
        spans=spans[: 2 * size],
    )


def extract_row_char_ngrams(terms: Terms, group: int) -> Terms:
    """Return the n-grams of the words in each row of `terms`, scaled by their words' weights."""
    word_entries = np.flatnonzero(terms.groups == WORD_GROUP)
    ngrams = extract_word_char_ngrams(terms.texts[word_entries], group)
    word_weights = np.repeat(terms.weights[word_entries].astype(np.int64), np.diff(ngrams.offsets))
    return replace(
        ngrams,
        offsets=ngrams.offsets[compute_offsets(terms.groups == WORD_GROUP)[terms.offsets]],
        weights=(word_weights * ngrams.weights // UNIT_LENGTH).clip(1).astype(np.uint32),
        column=terms.column,
    )


@kernel
def _hash_ngrams(
    text: U8,
    starts: I64,
    ends: I64,
    character_offsets: OutI64,
    offsets: OutI64,
    hashes: OutU64,
    spans: OutU32,
    weights: OutU32,
) -> int:
    """Fill the arrays of `Terms` with each word's n-grams, and return the number of entries."""
    offsets[0] = size = 0
    for word in range(len(starts)):
        character_count = 0
        for offset in range(starts[word], ends[word]):
            character_offsets[character_count] = offset
            character_count += text[offset] & 0xC0 != 0x80  # not a UTF-8 continuation byte
        character_offsets[character_count] = ends[word]
        for length in range(MIN_NGRAM_LENGTH, MAX_NGRAM_LENGTH + 1):
            for first in range(character_count - length + 1):
                start = character_offsets[first]
                end = character_offsets[first + length]
                hashes[size] = hash_bytes(text, start, end, ROOT5)
                spans[2 * size] = start
                spans[2 * size + 1] = end
                size += 1
        offsets[word + 1] = size
        weight = np.uint32(UNIT_LENGTH / np.sqrt(max(1, size - offsets[word])))
        for entry in range(offsets[word], size):
            weights[entry] = weight
    return size
