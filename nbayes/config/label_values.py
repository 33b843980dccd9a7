"""The canonical form of labels and keys, in data and in settings. This module must not import NumPy."""

import re
import unicodedata
from collections.abc import Mapping

# Control characters, whitespace, zero-width spaces, directional marks and the byte order mark.
PADDING = "".join(
    chr(code_point)
    for code_points in (
        range(0x21),
        range(0x2000, 0x200C),
        range(0x2028, 0x2030),
        (0x85, 0xA0, 0x1680, 0x200E, 0x200F, 0x205F, 0x2060, 0x3000, 0xFEFF),
    )
    for code_point in code_points
)
NO_BREAK_SPACES = str.maketrans("\u00a0\u202f", "  ")
INTEGER_AS_FLOAT = re.compile(r"([+-]?(?:0|[1-9][0-9]*))\.0+")
BOOLEANS = ("true", "false")


def normalize_label(label: str) -> str:
    """Return the canonical form of a label or key: unpadded NFC, with `1.0` as `1` and `True` as `true`.

    Forms that may denote distinct values are preserved, such as `007`, `1.10` and `Spam`.
    """
    label = label.strip(PADDING)
    if not label.isascii():
        label = unicodedata.normalize("NFC", label.translate(NO_BREAK_SPACES))
    if match := INTEGER_AS_FLOAT.fullmatch(label):
        return "0" if match[1] == "-0" else match[1]
    return label.lower() if label.lower() in BOOLEANS else label


def resolve_class_name(stored_class: str, new_names: Mapping[str, str]) -> str:
    """Return the label that a stored version's class corresponds to under the rename mapping `new_names`.

    Versions before format 3 stored their classes without normalization.
    """
    label = normalize_label(stored_class)
    return new_names.get(label, label)
