"""Finding the lines around a table that can't be rows, by their structure alone."""

import re
from collections.abc import Sequence

TAIL_ROWS = 40  # the number of records examined at the end of a file
ROW_COUNT_PATTERN = re.compile(r"\(\d[^()]*\)")  # as SQL clients print it
PREAMBLE_REASON = "above the header"
RULER_REASON = "a horizontal rule"
REPEATED_HEADER_REASON = "a repeat of the header"
FOOTER_REASON = "a footer: it is set apart from the rows, and has fewer cells than the header"


def is_ruler(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Return whether `cells` are a horizontal rule. In a table of one column, that could be a row's text."""
    relevant_cells = [cell for cell, name in zip(cells, header, strict=False) if cell or name] or [""]
    return len(header) > 1 and all(
        not cell.strip("-=+|: ") and re.search("--|==", cell) for cell in relevant_cells
    )


def count_trailing_rows(line_numbers: Sequence[int]) -> int:
    """Return the number of records after the first gap in `line_numbers`, or 0 if they are double-spaced."""
    gaps = [
        index for index in range(1, len(line_numbers)) if line_numbers[index] > line_numbers[index - 1] + 1
    ]
    return len(line_numbers) - gaps[0] if gaps and 2 * (len(gaps) - 1) < gaps[0] else 0


def find_footer(
    rows: Sequence[Sequence[str]], line_numbers: Sequence[int], header: Sequence[str], min_width: int
) -> list[str]:
    """Return a reason for each footer line that ends `rows`. A data row has at least `min_width` cells."""
    start = len(rows)
    while start and (len(rows[start - 1]) < min_width or is_ruler(rows[start - 1], header)):
        start -= 1
    for index in range(max(start, 1), len(rows)):
        follows_gap = line_numbers[index] > line_numbers[index - 1] + 1 and count_trailing_rows(line_numbers)
        if (
            follows_gap
            or is_ruler(rows[index], header)
            or ROW_COUNT_PATTERN.fullmatch("".join(rows[index]).strip())
        ):
            return [RULER_REASON if is_ruler(row, header) else FOOTER_REASON for row in rows[index:]]
    return []
