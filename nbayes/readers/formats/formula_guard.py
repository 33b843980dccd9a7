"""Escaping CSV and TSV cells that a spreadsheet would evaluate as formulas, and the exact inverse."""

import re
from collections.abc import Iterable

import numpy as np

from nbayes.native.strings import StringArray
from nbayes.schema.column_names import normalize_column_name
from nbayes.schema.definition import LABEL_ISSUE_COLUMNS

FORMULA_GUARD = "'"
# A spreadsheet evaluates a cell that starts like this, unless it is a number, such as the labels +1 and -1.
FORMULA_PATTERN = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")
# A spreadsheet user may add, reorder or delete the other columns.
OUTPUT_HEADERS = ("id", "prediction", "probability", "note"), LABEL_ISSUE_COLUMNS[:1]


def is_output_header(names: Iterable[str]) -> bool:
    """Return whether `names` are the header of predictions or label issues, whose cells are escaped."""
    normalized_names = set(map(normalize_column_name, names))
    return any(normalized_names.issuperset(map(normalize_column_name, header)) for header in OUTPUT_HEADERS)


def escape_formula(cell: str) -> str:
    """Prefix `FORMULA_GUARD` to a formula. A guarded one gets another, so this is injective."""
    return FORMULA_GUARD + cell if _needs_guard(cell) else cell


def unescape_formulas(cells: StringArray) -> StringArray:
    """Invert `escape_formula` on a column. A formula whose guard a spreadsheet has removed is unchanged."""
    rows = np.flatnonzero(cells.lengths > 1)
    rows = rows[cells.data[cells.starts[rows]] == ord(FORMULA_GUARD)]
    if not len(rows):
        return cells
    starts = cells.starts.copy()
    starts[rows] += np.array([_needs_guard(cell) for cell in cells[rows].to_list()])
    return StringArray(cells.data, starts, cells.ends)


def unescape_header(names: list[str]) -> list[str]:
    """Invert `escape_formula` on `names` if they are the header of nbayes's output."""
    return unescape_formulas(StringArray.from_list(names)).to_list() if is_output_header(names) else names


def _needs_guard(cell: str) -> bool:
    return FORMULA_PATTERN.match(cell.lstrip(FORMULA_GUARD)) is not None
