"""Scoring the character n-grams of rows' words. Those of a repeated word are summed only once."""

from typing import NamedTuple

import numpy as np

from nbayes.counts.vocabulary import Vocabulary
from nbayes.features.char_ngrams import extract_word_char_ngrams
from nbayes.features.terms import WORD_GROUP, Terms
from nbayes.model.dictionary.shard import Shard
from nbayes.model.dictionary.term_index import EncodedTerms, TermIndex, look_up_terms
from nbayes.native import F32, I64, U32, Matrix, OutF32, OutI64, OutMatrix, OutU32, kernel
from nbayes.native.strings import compute_offsets

MAX_WORDS_WITH_REPEATS = 256  # Up to here, extracting a repeated word's n-grams is faster than deduplicating.


class WordCharNgrams(NamedTuple):
    """Two CSR matrices: the words of some rows, and the character n-grams of each distinct word."""

    offsets: np.ndarray
    word_ids: np.ndarray  # indices into the distinct words
    word_values: np.ndarray  # multiply the values of the word's n-grams
    ngram_offsets: np.ndarray
    ngram_ids: np.ndarray
    ngram_values: np.ndarray

    @classmethod
    def from_terms(
        cls, terms: Terms, term_index: TermIndex, group: int, norm: float, known_counts: np.ndarray
    ) -> "WordCharNgrams":
        """Scale each row's n-grams to the L2 `norm`, and add 1 to `known_counts` if any is known."""
        is_word = terms.groups == WORD_GROUP
        indices = np.flatnonzero(is_word)
        word_ids = np.arange(len(indices), dtype=np.uint32)
        texts = terms.texts[indices]
        if len(indices) > MAX_WORDS_WITH_REPEATS:
            vocabulary = Vocabulary()
            spans = terms.spans.view(np.uint64)[indices].view(np.uint32)
            words = Terms(
                terms.offsets, terms.hashes[indices], terms.groups[indices], terms.weights, terms.text, spans
            )
            vocabulary.assign_ids(words, word_ids)
            texts = vocabulary.texts
        ngrams = look_up_terms(term_index, extract_word_char_ngrams(texts, group))
        offsets = compute_offsets(is_word)[terms.offsets]
        values = terms.weights[indices].astype(np.float32)
        squared_norms = np.empty(len(texts), np.float32)
        _normalize_rows(
            offsets, word_ids, ngrams.offsets, ngrams.values, norm, squared_norms, values, known_counts
        )
        return cls(offsets, word_ids, values, ngrams.offsets, ngrams.term_ids, ngrams.values)

    def add_scores(self, rows: slice, shard: Shard, coefficients: np.ndarray, scores: np.ndarray) -> None:
        """Add the scores of these rows' n-grams to `scores`, of shape (n_rows, shard.width)."""
        word_scores, word_indices = self._score_words(rows, shard, coefficients)
        offsets = self.offsets[rows.start : rows.stop + 1]
        _add_word_scores(offsets, self.word_values, word_scores, word_indices, scores)

    def compute_contributions(
        self, rows: slice, shard: Shard, coefficients: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Return what each word's n-grams add to its row's k `columns`, of shape (n_words, k)."""
        word_scores, word_indices = self._score_words(rows, shard, coefficients)
        offsets = self.offsets[rows.start : rows.stop + 1]
        word_columns = np.repeat(columns[rows], np.diff(offsets), axis=0)
        return (
            word_scores[word_indices[:, None], word_columns]
            * self.word_values[offsets[0] : offsets[-1], None]
        )

    def _score_words(
        self, rows: slice, shard: Shard, coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores of the distinct words of `rows`, and each occurrence's index into them."""
        word_indices = self.word_ids[self.offsets[rows.start] : self.offsets[rows.stop]].copy()
        ngrams = EncodedTerms(
            offsets=np.zeros(min(len(word_indices) + 1, len(self.ngram_offsets)), np.int64),
            groups=self.ngram_ids[:0],  # unused
            term_ids=np.empty_like(self.ngram_ids),
            values=np.empty_like(self.ngram_values),
        )
        value_sums = np.empty(len(ngrams.offsets), np.float32)
        word_count = _gather_words(
            self.ngram_offsets,
            self.ngram_ids,
            self.ngram_values,
            np.zeros(len(self.ngram_offsets), np.uint32),
            word_indices,
            ngrams.offsets,
            ngrams.term_ids,
            ngrams.values,
            value_sums,
        )
        scores = np.zeros((word_count, shard.width))
        np.multiply(value_sums[:word_count, None], coefficients, out=scores[:, : len(coefficients)])
        shard.add_weights([ngrams], slice(0, word_count), scores)
        return scores, word_indices


@kernel
def _normalize_rows(
    offsets: I64,
    word_ids: U32,
    ngram_offsets: I64,
    ngram_values: F32,
    norm: float,
    squared_norms: OutF32,
    values: OutF32,
    known_counts: OutI64,
) -> None:
    for word in range(len(squared_norms)):
        total = 0.0
        for ngram in range(ngram_offsets[word], ngram_offsets[word + 1]):
            total += np.float64(ngram_values[ngram]) ** 2
        squared_norms[word] = total
    for row in range(len(known_counts)):
        total = 0.0
        for index in range(offsets[row], offsets[row + 1]):
            total += np.float64(values[index]) ** 2 * squared_norms[word_ids[index]]
        known_counts[row] += total * norm > 0
        for index in range(offsets[row], offsets[row + 1]):
            values[index] *= norm / np.sqrt(total) if total else 0.0


@kernel
def _gather_words(
    ngram_offsets: I64,
    ngram_ids: U32,
    ngram_values: F32,
    new_ids: OutU32,
    word_ids: OutU32,
    gathered_offsets: OutI64,
    gathered_ids: OutU32,
    gathered_values: OutF32,
    value_sums: OutF32,
) -> int:
    """Renumber `word_ids` from 0, copy each distinct word's n-grams, and return the number of those words."""
    word_count = size = 0
    for index in range(len(word_ids)):
        word = word_ids[index]
        if not new_ids[word]:  # These count from 1.
            total = 0.0
            for ngram in range(ngram_offsets[word], ngram_offsets[word + 1]):
                gathered_ids[size] = ngram_ids[ngram]
                gathered_values[size] = ngram_values[ngram]
                total += ngram_values[ngram]
                size += 1
            value_sums[word_count] = total
            word_count += 1
            new_ids[word] = word_count
            gathered_offsets[word_count] = size
        word_ids[index] = new_ids[word] - 1
    return word_count


@kernel
def _add_word_scores(
    offsets: I64, values: F32, word_scores: Matrix, word_indices: U32, scores: OutMatrix
) -> None:
    for row in range(len(offsets) - 1):
        row_scores = scores[row]
        for index in range(offsets[row], offsets[row + 1]):
            value = np.float64(values[index])
            addend = word_scores[word_indices[index - offsets[0]]]
            for column in range(len(row_scores)):
                row_scores[column] += value * addend[column]
