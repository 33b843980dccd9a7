import random
import re
import unicodedata
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from nbayes.features.terms import UNIT_LENGTH
from nbayes.features.tokenizer import count_distinct_terms, scale_to_unit_length, tokenize
from nbayes.native.strings import StringArray


def get_terms_by_row(terms):
    words = [unicodedata.normalize("NFC", " ".join(word.split())) for word in terms.texts.to_list()]
    return [words[start:end] for start, end in pairwise(terms.offsets)]


def tokenize_text(text, symbols=False):
    # ASCII takes the SIMD path if more text follows, and the scalar path at the end of a buffer.
    alone, followed = (
        get_terms_by_row(tokenize(StringArray.from_list(texts), symbols))[0]
        for texts in ([text], [text, "x" * 99])
    )
    assert alone == followed
    return alone


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello, WORLD! snake_case 3.14 don't", "hello world snake_case 3 14 don t"),
        ("Straße STRASSE ΟΔΟΣ οδός İstanbul", "strasse strasse οδοσ οδόσ istanbul"),
        ("ﬁne Ｆｕｌｌ x² Acme™", "fine full x2 acme ™"),
        ("café cafe\u0301 co\u00adop", "café café coop"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("한국어 텍스트", "한국어 텍스트"),
        ("我爱Python，和2024年", "我 爱 python 和 2024 年"),
        ("コーヒーが好き ｺｰﾋｰ", "コーヒー が 好 き コーヒー"),
        ("ผมเป็นคนไทย", "ผ ม เป็ น ค น ไท ย"),
        ("ok👍🏽❤️🇩🇪🇫🇷", "ok 👍🏽 ❤ 🇩🇪 🇫🇷"),
        ("\u0301 -- \x00", ""),
    ],
)
def test_tokenize_handles_each_script(text, expected):
    assert tokenize_text(text) == expected.split()


def test_tokenize_keeps_symbols_only_on_request():
    assert tokenize_text("Win $5! 100% €9 ok？", symbols=True) == [
        "win",
        "$",
        "5",
        "!",
        "100",
        "%",
        "€",
        "9",
        "ok",
        "?",
    ]
    assert tokenize_text("Win $5! €9") == ["win", "5", "9"]


@pytest.mark.parametrize("seed", range(5))
def test_tokenize_matches_regex_on_ascii(seed):
    rng = random.Random(seed)
    texts = ["".join(chr(rng.randrange(128)) for _ in range(rng.randrange(300))) for _ in range(200)]
    expected = [re.findall(r"\w+|[!?$%]", text.lower()) for text in texts]
    assert get_terms_by_row(tokenize(StringArray.from_list(texts), True)) == expected


@pytest.mark.parametrize("seed", range(5))
def test_canonically_equivalent_texts_have_equal_hashes(seed):
    rng = random.Random(seed)
    alphabet = "aEéÅÅṩệ가힣がパйЁ ,\u0301\u0323\u0328\u0307中ก้"
    texts = ["".join(rng.choices(alphabet, k=rng.randrange(40))) for _ in range(300)]
    forms = [texts, *([unicodedata.normalize(form, text) for text in texts] for form in ("NFC", "NFD"))]
    first, *others = (tokenize(StringArray.from_list(form), False).hashes.tolist() for form in forms)
    assert others == [first, first]


def test_hashes_distinguish_words_of_any_length():
    words = [
        f"{'a' * before}{letter}{'a' * after}"
        for before in range(40)
        for after in range(9)
        for letter in "bc"
    ]
    terms = tokenize(StringArray.from_list([" ".join(words), "  ".join(words)]), False)
    first, second = np.split(terms.hashes, 2)
    assert len(set(first)) == len(words)
    assert (first == second).all()


@pytest.mark.parametrize("seed", range(5))
def test_tokenize_accepts_arbitrary_bytes(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 90, 2000)
    terms = tokenize(StringArray.from_lengths(rng.integers(0, 256, lengths.sum(), np.uint8), lengths), True)
    assert terms.offsets[-1] == len(terms) > 0
    assert (terms.texts.lengths > 0).all()


def test_tokenize_handles_text_that_normalization_expands():
    assert len(tokenize(StringArray.from_list(["ﷺ " * 5000]), False)) == 4 * 5000


@pytest.mark.parametrize("seed", range(3))
def test_count_distinct_terms_counts_words_and_bigrams(seed):
    rng = random.Random(seed)
    rows = [rng.choices("abcdefg", k=rng.randrange(30)) for _ in range(100)]
    terms = count_distinct_terms(
        tokenize(StringArray.from_list(", ".join(row) for row in rows), False), bigrams=True
    )
    counts = np.split(terms.weights, terms.offsets[1:-1])
    for row, words, row_counts in zip(rows, get_terms_by_row(terms), counts, strict=True):
        assert dict(zip(words, row_counts, strict=True)) == Counter(
            row + [" ".join(bigram) for bigram in pairwise(row)]
        )


def test_unit_weighting_normalizes_sublinear_counts():
    terms = count_distinct_terms(tokenize(StringArray.from_list(["a a a b", ""]), False), bigrams=False)
    scale_to_unit_length(terms.offsets, terms.weights)
    expected = np.array([1 + np.log(3), 1])
    assert terms.weights / UNIT_LENGTH == pytest.approx(expected / np.linalg.norm(expected), abs=1e-4)
