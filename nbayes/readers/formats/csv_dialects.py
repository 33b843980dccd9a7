"""The ways in which exports depart from standard CSV. Each is rewritten before the CSV parser sees a block.

A dialect is decided once, on the first block that shows signs of it: it applies if more rows parse with it.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

ESCAPE_PATTERN = re.compile(rb"\\(.)", re.DOTALL)
CONTINUED_LINES_PATTERN = re.compile(rb"(?m)^(?:.*(?<!\\)(?:\\\\)*\\\r?\n)+.*\n")
WHITESPACE_ESCAPES = b"0bfnrtvZ\t\x01"  # After a backslash, these mean whitespace or a control character.
ESCAPED_BOUNDARY_PATTERN = re.compile(
    rb'\\["\r\n]'
)  # These hide record boundaries, so a file with them isn't split.
PADDED_CELL_PATTERN = re.compile(rb'([,;]) +"[^",;\r\n]')
PADDING_SCAN_BYTES = 8192


class CsvDialect(NamedTuple):
    """Both functions take a block and the separator."""

    description: str
    detect: Callable[[bytes, bytes], bool]
    standardize: Callable[[bytes, bytes], bytes]
    wins_ties: bool  # whether it applies if the block parses equally well without it


def _has_database_escapes(block: bytes, separator: bytes) -> bool:
    """Return whether every backslash is an escape, as MySQL, PostgreSQL and Hive write them."""
    if b"\\" not in block or not (separator in WHITESPACE_ESCAPES or b"\\N" in block):
        return False
    return set(b"".join(ESCAPE_PATTERN.findall(block))) <= set(WHITESPACE_ESCAPES + b"\\N\"'\r\n" + separator)


def _replace_database_escapes(block: bytes, separator: bytes) -> bytes:
    if b"\\\n" in block or b"\\\r" in block:
        # Blank lines replace the joined ones, to preserve the line numbers.
        block = CONTINUED_LINES_PATTERN.sub(
            lambda match: re.sub(rb"\\\r?\n(?=.|\n)", b" ", match[0]) + b"\n" * (match[0].count(b"\n") - 1),
            block,
        )
    replacements = {bytes([byte]): b" " for byte in WHITESPACE_ESCAPES + separator} | {
        b"\\": b"\\",
        b'"': b'""',
        b"'": b"'",
    }
    return ESCAPE_PATTERN.sub(lambda match: replacements.get(match[1], match[0]), block)


def _replace_escaped_quotes(block: bytes, _separator: bytes) -> bytes:
    return b"\\".join(part.replace(b'\\"', b'""') for part in block.split(b"\\\\"))


NO_QUOTING = CsvDialect(
    description="quotes are ordinary characters",
    detect=lambda block, separator: separator in b"\t\x01|" and b'"' in block,
    standardize=lambda block, _: block,  # The reader disables quoting instead.
    wins_ties=False,
)
CSV_DIALECTS = (
    CsvDialect(
        description="backslashes are escapes",
        detect=_has_database_escapes,
        standardize=_replace_database_escapes,
        wins_ties=True,
    ),
    CsvDialect(
        description='a quote in a cell is written \\"',
        detect=lambda block, _: b"\\" in block and b'\\"' in block,
        standardize=_replace_escaped_quotes,
        wins_ties=False,
    ),
    CsvDialect(
        description="spaces stand before quoted cells",
        detect=lambda block, separator: separator in PADDED_CELL_PATTERN.findall(block[:PADDING_SCAN_BYTES]),
        standardize=lambda block, separator: re.sub(re.escape(separator) + b' +"', separator + b'"', block),
        wins_ties=True,
    ),
    NO_QUOTING,
)
