"""The canonical form of labels and keys, for single values and for columns."""

import unicodedata

import numpy as np
import pytest

from nbayes.config.label_values import normalize_label
from nbayes.native.strings import StringArray
from nbayes.schema.normalization import find_rounded_key, normalize_keys, normalize_labels

VARIANTS = {
    "1": ["1.0", "1.00", " 1.0\u00a0", "\ufeff1", "1\u200b"],
    "-1": ["-1.0"],
    "0": ["0.0", "-0.0"],
    "true": ["True", "TRUE", "tRue\u3000"],
    "false": ["False", "FALSE"],
    "café": ["cafe\u0301", "café\u00a0"],
    "한글": [unicodedata.normalize("NFD", "한글")],
    "credit card": ["credit\u00a0card"],
}
DISTINCT_VALUES = ["007", "7", "07.0", "1.1", "1.10", "1.0.0", "v1.0", "10", "Spam", "spam", "Tree", "?", "²"]


@pytest.mark.parametrize(("expected", "variants"), VARIANTS.items())
def test_variants_of_one_value_are_equal(expected, variants):
    cells = [expected, *variants]
    assert [normalize_label(cell) for cell in cells] == [expected] * len(cells)
    assert normalize_labels(StringArray.from_list(cells)).to_list() == [expected] * len(cells)


def test_distinct_values_are_unchanged():
    assert normalize_labels(StringArray.from_list(DISTINCT_VALUES)).to_list() == DISTINCT_VALUES


def test_column_filter_misses_no_bmp_code_point():
    characters = [chr(code) for code in range(0x10000) if not 0xD800 <= code < 0xE000]
    cells = [f"e{character}" for character in characters]
    assert normalize_labels(StringArray.from_list(cells)).to_list() == [
        normalize_label(cell) for cell in cells
    ]


def test_missing_keys_are_empty():
    keys = StringArray.from_list(["NULL\u00a0", "\\N", "nan", "None", "#N/A", "Nan"])
    assert normalize_keys(keys).to_list() == ["", "", "", "", "", "Nan"]


def test_keys_with_invalid_utf8_stay_distinct():
    keys = StringArray.from_lengths(np.frombuffer(b"a\xdca\xdd", np.uint8), np.array([2, 2]))
    assert len(set(normalize_keys(keys).compute_hashes())) == 2


@pytest.mark.parametrize("key", ["3.60001E+11", "3,60001E+11", "4E+11", "-1.2e+17", "3.60001E11"])
def test_rounded_key_is_found(key):
    assert find_rounded_key(StringArray.from_list(["1001", "", key])) == 2


def test_hexadecimal_and_dotted_keys_are_not_rounded():
    keys = ["12e45", "1e10", "1E5", "1.2.3", "1.25", "1.2e", "3.6E+11-a", "4-11", "1e-5"]
    assert find_rounded_key(StringArray.from_list(keys)) is None
