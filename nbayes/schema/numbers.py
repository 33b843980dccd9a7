"""Parsing cells as numbers, including formatted amounts: currencies, thousands separators and debit signs."""

import re
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbayes.config.settings import DecimalSeparator
from nbayes.native.strings import StringArray
from nbayes.schema.arrow import arrow_to_floats, match_regex, replace_regex
from nbayes.schema.values import (
    NINE,
    SPREADSHEET_ERROR_PATTERN,
    ZERO,
    Column,
    cast_to_text,
    replace_cells,
    strip_whitespace,
)

if TYPE_CHECKING:
    import pyarrow as pa

NUMBER_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
MISSING_NUMBER_PATTERN = (
    rf"(?i)^(|\?|na|n/a|n\.a\.|<na>|-?nan|null|none|nil|\\N|-+|–|—|\.|{SPREADSHEET_ERROR_PATTERN})$"
)
CURRENCY_CODES = (
    "AED ARS AUD BDT BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY KES KRW MAD "
    "MXN MYR NGN NOK NZD PEN PHP PKR PLN QAR RMB RON RSD RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR"
)
CURRENCY_PATTERN = (
    rf"[A-Z]{{0,3}}\p{{Sc}}|{CURRENCY_CODES.replace(' ', '|')}"
    r"|(?:[Kk]r|Rs|Rp|S?Fr|руб)\.?|RM|R |zł|Kč|Ft|lei|TL|元|円"
)
AFFIX_PATTERN = rf"[\pZ\pC]*(?:(?:{CURRENCY_PATTERN}|[-+−–()▲△'])[\pZ\pC]*){{0,3}}"
AMOUNT_PATTERN = (
    rf"^{AFFIX_PATTERN}([.,]?\d(?:[\d.,'’\pZ]*\d)?)(?:[.,][-–]+)?"
    rf"{AFFIX_PATTERN}(?i:%|(?:DR|DB|CR|OD)\.?|\b[SHDC])?{AFFIX_PATTERN}$"
)
NEGATIVE_PATTERN = r"^\D*[-−–(▲△]|[^.,\-–][-−–]|(?i:D[RB]|OD|\b[SD])\.?\)?$"  # S is German for a debit.
CREDIT_PATTERN = r"(?i)CR\.?\s*$"
ACCOUNTING_ZERO_PATTERN = rf"^(?:(?:{CURRENCY_PATTERN})\pZ*-|-\pZ*(?:{CURRENCY_PATTERN}))$"
# Digits are grouped in threes or, as in India, in twos before the last three.
DIGITS_TEMPLATE = (
    r"^(?:\d*|[1-9]\d{{0,2}}(?:[{group}'’\pZ]\d{{2,3}})*[{group}'’\pZ]\d{{3}})(?:[{decimal}]\d+)?$"
)


class NumberInterpretations(NamedTuple):
    """Each cell's value with a decimal point and with a decimal comma. Infinity means that it is invalid."""

    point: np.ndarray
    comma: np.ndarray

    @classmethod
    def parse(cls, cells: StringArray) -> "NumberInterpretations":
        """Return both interpretations of `cells`, each of shape (n_cells,)."""
        point, comma = np.full((2, len(cells)), np.inf)
        rows = np.flatnonzero(match_regex(cells, AMOUNT_PATTERN))
        amounts = cells[rows]
        digits = replace_regex(amounts, [(AMOUNT_PATTERN, r"\1")])
        signs = np.where(match_regex(amounts, NEGATIVE_PATTERN), -1.0, 1.0)
        is_percent = match_regex(amounts, "%")
        for values, pattern, substitutions in (
            (point, DIGITS_TEMPLATE.format(group=",", decimal="."), [(r"[^\d.]", "")]),
            (comma, DIGITS_TEMPLATE.format(group=".", decimal=","), [(r"[^\d,]", ""), (",", ".")]),
        ):
            valid = np.flatnonzero(match_regex(digits, pattern))
            text = replace_regex(digits[valid], substitutions)
            text = replace_cells(
                text, is_percent[valid], replace_regex(text[is_percent[valid]], [("$", "e-2")])
            )
            values[rows[valid]] = signs[valid] * arrow_to_floats(text.to_arrow())
        unparsed = np.flatnonzero(np.isinf(point) & np.isinf(comma))
        scientific = replace_regex(cells[unparsed], [(r"^([-+]?\d),(\d+[eE])", r"\1.\2")])
        is_valid = match_regex(scientific, NUMBER_PATTERN)
        point[unparsed[is_valid]] = comma[unparsed[is_valid]] = arrow_to_floats(
            scientific[is_valid].to_arrow()
        )
        zero_rows = unparsed[match_regex(cells[unparsed], ACCOUNTING_ZERO_PATTERN)]
        point[zero_rows] = comma[zero_rows] = 0
        return cls(point, comma)

    def select_cells(self, indices: Any) -> "NumberInterpretations":
        return NumberInterpretations(self.point[indices], self.comma[indices])

    @property
    def is_ambiguous(self) -> np.ndarray:
        """A mask of the cells with two different values, such as 1,234 and 1.234."""
        return np.isfinite(self.point) & np.isfinite(self.comma) & (self.point != self.comma)

    def infer_separator(self, min_margin: float = 0.0) -> DecimalSeparator | None:
        """Return the separator that most unambiguous cells use.

        Return None unless its lead exceeds `min_margin` times the number of ambiguous cells.
        """
        point_count = int((np.isfinite(self.point) & np.isinf(self.comma)).sum())
        comma_count = int((np.isfinite(self.comma) & np.isinf(self.point)).sum())
        if abs(point_count - comma_count) <= min_margin * self.is_ambiguous.sum():
            return None
        return "point" if point_count > comma_count else "comma"


def infer_decimal_separators(
    columns: dict[str, list[str]], is_semicolon_separated: bool
) -> dict[str, DecimalSeparator]:
    """Return the decimal separator of each column for which a sample of cells indicates one.

    A column's unambiguous cells decide, or else those of the other columns, or else its magnitudes.
    """
    if not is_semicolon_separated and not any(map(_may_have_decimal_comma, columns.values())):
        return {name: "point" for name, cells in columns.items() if "." in "".join(cells)}
    # All columns are parsed at once, since each call compiles the patterns again. Empty cells are invalid.
    all_parsed = NumberInterpretations.parse(StringArray.from_list(chain.from_iterable(columns.values())))
    spans = pairwise(accumulate(map(len, columns.values()), initial=0))
    parsed = {
        name: all_parsed.select_cells(slice(start, end))
        for name, (start, end) in zip(columns, spans, strict=True)
    }
    separators = {name: separator for name in columns if (separator := parsed[name].infer_separator())}
    if len(distinct_separators := set(separators.values())) == 1:
        return dict.fromkeys(columns, distinct_separators.pop())
    for name in columns.keys() - separators.keys():
        point_values = parsed[name].point
        text = "".join(columns[name])
        magnitudes = np.abs(point_values[np.isfinite(point_values) & ~parsed[name].is_ambiguous])
        # Three decimals would be in every cell, whereas a thousands separator is only in the large ones.
        has_thousands = (magnitudes > 9).any() and (magnitudes < 1000).all()
        if "," in text and (has_thousands or re.search("[$£¥₹]", text)):
            separators[name] = "point"
        elif "," in text and is_semicolon_separated:
            separators[name] = "comma"
        elif "." in text and "," not in text:
            separators[name] = (
                "comma" if has_thousands and (is_semicolon_separated or "€" in text) else "point"
            )
    return separators


def _may_have_decimal_comma(cells: list[str]) -> bool:
    text = "\n".join(cells)
    return "," in text or bool(re.search(r"\.\d{3}\.\d|€", text))


def has_only_credit_markers(cells: list[str]) -> bool:
    """Return whether some amounts end in CR and the rest are unsigned, as on a credit card statement."""
    credit_count = sum(1 for cell in cells if cell[-1:] in "Rr." and re.search(CREDIT_PATTERN, cell))
    return (
        0 < credit_count < sum(map(bool, cells))
        and not match_regex(StringArray.from_list(cells), NEGATIVE_PATTERN).any()
    )


def cast_to_numbers(
    columns: Sequence[Column],
    row_count: int,
    separators: Sequence[DecimalSeparator | None],
    is_semicolon_separated: bool,
) -> np.ndarray:
    """Return floats of shape (row_count, n_columns): NaN where missing, and infinite where invalid.

    `separators` has each column's decimal separator, or None if it is unknown.
    """
    values = np.empty((row_count, len(columns)))
    text_columns = {}
    for index, column in enumerate(columns):
        if isinstance(column, StringArray):
            text_columns[index] = column
        elif _converts_directly(column.type):
            values[:, index] = arrow_to_floats(column)
        else:
            values[:, [index]] = _parse_numbers(cast_to_text(column), ["point"], is_semicolon_separated=False)
    if text_columns:
        cells = strip_whitespace(StringArray.column_stack(list(text_columns.values()), row_count).flatten())
        indices = list(text_columns) if len(text_columns) < len(columns) else slice(None)
        values[:, indices] = _parse_numbers(
            cells, [separators[index] for index in text_columns], is_semicolon_separated
        )
    return values


def _converts_directly(data_type: "pa.DataType") -> bool:
    """Return whether a type skips text. A narrow float doesn't, since 0.1 in 32 bits is meant as 0.1."""
    import pyarrow as pa

    return pa.types.is_integer(data_type) or data_type == pa.float64()


def _parse_numbers(
    cells: StringArray, separators: Sequence[DecimalSeparator | None], is_semicolon_separated: bool
) -> np.ndarray:
    """Parse a table's flattened, row-major `cells`, with the result of `cast_to_numbers`."""
    import pyarrow as pa

    width = len(separators)
    values = np.full(len(cells), np.nan)
    is_present = cells.ends > cells.starts
    if not is_present.any():
        return values.reshape(-1, width)
    # Most cells are plain numbers, and need no regular expression.
    is_plain = is_present & (cells.data[cells.ends - 1] - ZERO <= NINE - ZERO)
    if "comma" in separators:
        is_plain.reshape(-1, width)[:, [separator == "comma" for separator in separators]] = False
    try:
        selection = slice(None) if is_plain.all() else is_plain
        values[selection] = arrow_to_floats(cells[selection].to_arrow())
    except pa.ArrowInvalid:  # Retry with only the columns in which every candidate is a plain number.
        invalid_indices = np.flatnonzero(is_plain)[~match_regex(cells[is_plain], NUMBER_PATTERN)]
        is_plain.reshape(-1, width)[:, np.unique(invalid_indices % width)] = False
        values[is_plain] = arrow_to_floats(cells[is_plain].to_arrow())
    if len(indices := np.flatnonzero(is_present & ~is_plain)):
        indices = indices[~match_regex(cells[indices], MISSING_NUMBER_PATTERN)]
    if len(indices):
        values[indices] = _parse_amounts(cells[indices], indices % width, separators, is_semicolon_separated)
    return values.reshape(-1, width)


def _parse_amounts(
    cells: StringArray,
    column_indices: np.ndarray,
    separators: Sequence[DecimalSeparator | None],
    is_semicolon_separated: bool,
) -> np.ndarray:
    """Return the values of formatted amounts. An ambiguous one takes the decimal separator of its column."""
    parsed = NumberInterpretations.parse(cells)
    is_ambiguous = parsed.is_ambiguous
    values = np.where(np.isinf(parsed.point), parsed.comma, parsed.point)
    for column in np.unique(column_indices[is_ambiguous]):
        is_in_column = column_indices == column
        # A file that clearly uses the other convention overrides the schema.
        separator = parsed.select_cells(is_in_column).infer_separator(min_margin=0.25) or separators[column]
        indices = np.flatnonzero(is_in_column & is_ambiguous)
        if separator == "comma":
            values[indices] = parsed.comma[indices]
        elif separator is None:  # A point is then decimal, and so is a comma between semicolons.
            indices = indices[match_regex(cells[indices], ",")]
            values[indices] = parsed.comma[indices] if is_semicolon_separated else np.inf
    return values
