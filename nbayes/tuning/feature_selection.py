"""Feature selection before counting, on a preview: whether to use bigrams and to split digits."""

from collections.abc import Iterable

import numpy as np

from nbayes.config.settings import Settings
from nbayes.counts.sample import Sampler, SampleSize
from nbayes.errors import SettingError
from nbayes.features.terms import FeatureSpec, MatrixSpec
from nbayes.features.tokenizer import tokenize
from nbayes.native.strings import StringArray
from nbayes.schema.batch import Rows
from nbayes.schema.definition import Schema
from nbayes.significance import run_sign_test

MAX_PREVIEW_BYTES = 1 << 20
MAX_PREVIEW_WORDS = 150_000
MAX_WEIGHTED_TEXT_COLUMNS = 8  # With more, all text columns form one bag of words.
MIN_BIGRAM_RATIO = 1.2
BIGRAM_Z_THRESHOLD = 3.0
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ divided by the golden ratio


def choose_feature_spec(
    schema: Schema, settings: Settings, preview: Iterable[Rows], matrix: MatrixSpec | None = None
) -> FeatureSpec:
    """Return which features to count. `preview` is a few megabytes of the data, which only auto reads."""
    if settings.method == "auto":
        rows = _sample_distinct_rows(preview) if schema.text else None
        split_digits = rows is not None and should_split_digits(rows)
        return FeatureSpec(
            schema,
            "unit",
            symbols=True,
            bigrams=rows is not None and should_use_bigrams(rows, split_digits),
            casefold=True,
            split_digits=split_digits,
            by_column=1 < len(schema.text) <= MAX_WEIGHTED_TEXT_COLUMNS,
        )
    if settings.method == "gaussian":
        if not schema.numeric:
            raise SettingError(
                "the gaussian method needs a numeric column, and the data has none.",
                setting="method",
                value=settings.method,
            )
        return FeatureSpec(schema, numeric_encoding="moments")
    return FeatureSpec(schema, "presence" if settings.method == "bernoulli" else "counts", matrix=matrix)


def should_split_digits(rows: Rows) -> bool:
    """Return whether to split SHELL4471 into two words: not if the text is largely codes that recur whole."""
    text = StringArray.join(rows[:2000].text, " ")
    words = tokenize(text, symbols=True, split_digits=False)
    split_words = tokenize(text, symbols=True, split_digits=True)
    starts = np.searchsorted(split_words.spans[::2], words.spans[::2])
    codes = words.hashes[np.diff(starts, append=len(split_words)) > 1]
    counts = np.unique(codes, return_counts=True)[1]
    return not (len(codes) > len(words) / 4 and counts[counts > 1].sum() > len(codes) / 2)


def should_use_bigrams(rows: Rows, split_digits: bool) -> bool:
    """Return whether word order matters: whether bigrams recur in other rows more often than reversed ones.

    The ratio is near 1 for tags, shuffled words and random text, and 3 to 10 for prose.
    """
    words = tokenize(StringArray.join(rows.text, " "), symbols=True, split_digits=split_digits)
    hashes = words.hashes[:MAX_PREVIEW_WORDS]
    word_rows = np.searchsorted(words.offsets, np.arange(len(hashes)), "right") - 1
    starts = np.flatnonzero((word_rows[1:] == word_rows[:-1]) & (hashes[1:] != hashes[:-1]))
    forward = hashes[starts] * HASH_MULTIPLIER + hashes[starts + 1]
    backward = hashes[starts + 1] * HASH_MULTIPLIER + hashes[starts]
    is_even_row = word_rows[starts] % 2 == 0
    # If one class has "a b" and another "b a", order matters only within a class.
    label_hashes = rows.labels.compute_hashes()[word_rows[starts]]
    return _is_order_significant(forward, backward, is_even_row) or _is_order_significant(
        forward ^ label_hashes, backward ^ label_hashes, is_even_row
    )


def sort_unique(keys: np.ndarray) -> np.ndarray:
    """Return `np.unique(keys)`. With `return_counts`, NumPy sorts, several times faster than it hashes."""
    return np.unique(keys, return_counts=True)[0]


def _sample_distinct_rows(preview: Iterable[Rows]) -> Rows | None:
    sampler = Sampler(
        SampleSize(max_rows=100_000, max_bytes=32 << 20)
    )  # It deduplicates and shuffles the rows.
    for rows in preview:
        sampler.add_rows(rows)
    if not (sample := sampler.finish()):
        return None
    return sample.rows[: np.searchsorted(np.cumsum(sample.rows.sizes), MAX_PREVIEW_BYTES) + 8]


def _is_order_significant(forward: np.ndarray, backward: np.ndarray, is_reference: np.ndarray) -> bool:
    """Return whether the reference rows' bigrams occur in the other rows more often forward than backward."""
    reference = sort_unique(forward[is_reference])
    forward_count = len(np.intersect1d(reference, sort_unique(forward[~is_reference]), assume_unique=True))
    backward_count = len(np.intersect1d(reference, sort_unique(backward[~is_reference]), assume_unique=True))
    return run_sign_test(forward_count, backward_count, BIGRAM_Z_THRESHOLD, MIN_BIGRAM_RATIO)
