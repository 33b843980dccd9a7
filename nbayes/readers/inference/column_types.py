"""Inferring each column's type (text, categorical, numeric or unused) from a sample of cells and labels."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, filterfalse, repeat
from typing import Literal

import numpy as np

from nbayes.config.settings import DecimalSeparator, Settings
from nbayes.errors import attach_file_name
from nbayes.messages import format_name_list, format_setting, get_logger
from nbayes.native.strings import StringArray
from nbayes.readers.inference.label_association import (
    INTEGER_PATTERN,
    MIN_SAMPLE_ROWS,
    UNSPACED_SCRIPTS,
    are_categorical_codes,
    is_label_leak,
    should_tokenize,
)
from nbayes.readers.inference.preview import Previews
from nbayes.readers.raw_batch import RawBatch
from nbayes.schema.column_names import UNNAMED_PREFIX, make_column_resolver, normalize_column_name
from nbayes.schema.dates import DATE_PATTERN, PLACEHOLDER_YEAR_PATTERN
from nbayes.schema.label_checks import group_case_variants
from nbayes.schema.normalization import normalize_labels
from nbayes.schema.numbers import (
    MISSING_NUMBER_PATTERN,
    NUMBER_PATTERN,
    NumberInterpretations,
    has_only_credit_markers,
    infer_decimal_separators,
)
from nbayes.schema.values import cast_to_categories, cast_to_text, clear_null_markers, strip_whitespace

log = get_logger(__name__)

ColumnType = Literal["text", "categorical", "numeric", "identifier", "empty", "date", "binary"]
FEATURE_COLUMN_TYPES: tuple[ColumnType, ...] = ("text", "categorical", "numeric")
EXCLUSION_REASONS = {
    "identifier": "they only identify rows",
    "empty": "they are empty at the start",
    "date": "they hold dates, which later rows won't repeat",
    "binary": "they hold bytes that aren't text",
}

SAMPLED_CELLS = 100_000
SAMPLED_ROWS = 4000
COLUMN_GROUP_SIZE = 500
ID_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|no|nr|num|number|index|idx)[\W_]*$|^#$)|[a-z](Id|ID)$|编号|序号"
)
ZERO_PADDED_PATTERN = re.compile(r"0\d+$")
DIGIT_PATTERN = re.compile(r"\d")
WORD_PATTERN = re.compile(rf"[{UNSPACED_SCRIPTS}]{{1,2}}|(?<!\S)[^\w\s]*[^\W\d{UNSPACED_SCRIPTS}]")

RowSample = list[tuple[RawBatch, np.ndarray]]  # each preview, with the indices of its sampled rows


@dataclass
class InferredColumns:
    """Each column's type, and the properties that `Schema` documents under the same names."""

    types: dict[str, str]
    optional: list[str] = field(default_factory=list)
    date_columns: list[str] = field(default_factory=list)
    credit_columns: list[str] = field(default_factory=list)
    decimal_separators: dict[str, DecimalSeparator] = field(default_factory=dict)


def infer_column_types(
    previews: Previews, untyped_names: list[str], fixed_types: dict[str, str], label: str, settings: Settings
) -> InferredColumns:
    """Return `fixed_types`, an inferred type for each of `untyped_names`, and the features' properties."""
    raw_batches = [raw_batch for _, raw_batch in previews]
    sample = _sample_rows(previews, column_count=len(untyped_names) + 1)
    [labels] = _get_sampled_cells(sample, [label], normalize_labels)
    names = untyped_names + [name for name in fixed_types if fixed_types[name] in FEATURE_COLUMN_TYPES]
    inferred = InferredColumns(dict(fixed_types))
    numeric_cells = {}
    leaking_names = []
    for name, cells, categories, numbers in _iter_sampled_columns(sample, names, fixed_types):
        column_type = fixed_types.get(name) or _infer_type_with_labels(
            name, categories, numbers, labels=labels, raw_batches=raw_batches, method=settings.method
        )
        if column_type == "date" and any(re.search(PLACEHOLDER_YEAR_PATTERN, cell) for cell in set(cells)):
            column_type = "categorical"
            inferred.date_columns.append(name)
        inferred.types[name] = column_type
        if is_label_leak(categories, labels):
            leaking_names.append(name)
        if _is_mostly_empty(cells) or any(name in raw_batch.duplicate_columns for raw_batch in raw_batches):
            inferred.optional.append(name)
        if column_type == "numeric":
            numeric_cells[name] = cells
        if (
            column_type == "categorical"
            and settings.method != "auto"
            and (variants := group_case_variants(categories))
        ):
            log.warning(
                f"In {name!r}, {format_name_list(variants[0])} are different categories. "
                "The auto method joins them."
            )
    inferred.credit_columns = [
        name for name, cells in numeric_cells.items() if has_only_credit_markers(cells)
    ]
    inferred.decimal_separators = infer_decimal_separators(
        numeric_cells, any(raw_batch.is_semicolon_separated for raw_batch in raw_batches)
    )
    _override_inferred_types(inferred.types, untyped_names, settings)
    _warn_about_columns(inferred.types, untyped_names, leaking_names)
    return inferred


def _override_inferred_types(types: dict[str, str], untyped_names: list[str], settings: Settings) -> None:
    """Change the `types` of `untyped_names` in place, where the settings or a lack of features need it."""
    has_features = any(column_type in FEATURE_COLUMN_TYPES for column_type in types.values())
    for name in untyped_names:
        if not has_features and types[name] == "identifier" and not _is_id_column_name(name):
            types[name] = "text"  # such as personal names, to classify by language
        if settings.features and types[name] in EXCLUSION_REASONS:
            types[name] = "text" if types[name] in ("identifier", "binary") else "categorical"
        if settings.method == "categorical" and types[name] in FEATURE_COLUMN_TYPES:
            types[name] = "categorical"


def _warn_about_columns(types: dict[str, str], untyped_names: list[str], leaking_names: list[str]) -> None:
    for column_type, reason in EXCLUSION_REASONS.items():
        if excluded := [
            name
            for name in untyped_names
            if types[name] == column_type and not name.startswith(UNNAMED_PREFIX)
        ]:
            log.warning(
                f"Left out, since {reason}: {format_name_list(excluded)}. {format_setting('text')}, "
                f"{format_setting('categorical')} or {format_setting('numeric')} keeps one."
            )
    for name in leaking_names:
        if types[name] in FEATURE_COLUMN_TYPES and (types[name] != "text" or len(untyped_names) > 1):
            log.warning(
                f"The column {name!r} all but gives the label away. If it is filled in only once the label "
                f"is known, train with {format_setting('ignore', name)}."
            )


def _infer_type_with_labels(
    name: str,
    cells: list[str],
    numbers: set[str],
    *,
    labels: list[str],
    raw_batches: list[RawBatch],
    method: str | None,
) -> ColumnType:
    """Refine `infer_column_type` with what the reader detected and how the cells predict `labels`."""
    if normalize_column_name(name) == "text":
        return "text"
    if any(2 * len(raw_batch.invalid_utf8_rows.get(name, ())) > len(raw_batch) for raw_batch in raw_batches):
        return "binary"
    if name.startswith(UNNAMED_PREFIX) and _is_mostly_empty(cells):  # the surplus cells of a few rows
        return "empty"
    column_type = infer_column_type(name, cells, numbers)
    if column_type == "categorical" and any(
        raw_batch.multi_value_rows.get(name) or name in raw_batch.duplicate_columns
        for raw_batch in raw_batches
    ):
        return "text"
    if column_type == "numeric" and method == "auto" and are_categorical_codes(cells, labels):
        return "categorical"
    may_be_text = (
        column_type == "categorical" and method == "auto" and len(set(cells)) > MIN_SAMPLE_ROWS
    ) or (column_type == "identifier" and not all(map(INTEGER_PATTERN.fullmatch, filter(None, cells))))
    return "text" if may_be_text and should_tokenize(cells, labels) else column_type


def infer_column_type(name: str, cells: Sequence[str], numbers: set[str]) -> ColumnType:
    """Return a column's type from its name and `cells` alone. `numbers` is from `find_numeric_cells`."""
    nonempty_cells = list(filter(None, cells))
    distinct_cells = set(nonempty_cells)
    values = list(filterfalse(re.compile(MISSING_NUMBER_PATTERN).match, distinct_cells))
    if not values:
        return "categorical" if nonempty_cells else "empty"
    distinct_ratio = len(distinct_cells) / len(nonempty_cells)
    has_id_name = _is_id_column_name(name)
    is_unique = distinct_ratio >= 0.95 and (len(nonempty_cells) >= MIN_SAMPLE_ROWS or has_id_name)
    sample = sorted(values)[:: len(values) // 200 + 1]
    if sum(bool(DATE_PATTERN.match(value)) for value in sample) >= 0.9 * len(sample):
        return "date"
    if len(numbers.intersection(sample)) >= 0.9 * len(sample) and not any(
        map(ZERO_PADDED_PATTERN.match, values)
    ):
        are_unique_integers = is_unique and all(map(INTEGER_PATTERN.fullmatch, values))
        is_row_id = are_unique_integers and (has_id_name or _is_sequential(nonempty_cells))
        return "identifier" if is_row_id else "numeric"
    mean_words = len(WORD_PATTERN.findall(" ".join(value[:400] for value in sample))) / len(sample)
    if (
        mean_words >= 6
        or (mean_words >= 3 and len(values) > 50)
        or (mean_words >= 1.8 and distinct_ratio > 0.5)
    ):
        return "text"
    return "identifier" if is_unique else "categorical"


def find_numeric_cells(cells: Iterable[str]) -> set[str]:
    """Return the `cells` that are plain numbers, or amounts such as $1,200."""
    values = set(cells)
    numbers = set(filter(re.compile(NUMBER_PATTERN).match, values))
    if candidates := [value for value in values - numbers if len(value) < 40 and DIGIT_PATTERN.search(value)]:
        parsed = NumberInterpretations.parse(StringArray.from_list(candidates))
        numbers.update(compress(candidates, np.isfinite(np.minimum(parsed.point, parsed.comma))))
    return numbers


def _is_id_column_name(name: str) -> bool:
    return bool(ID_NAME_PATTERN.search(name)) or name.startswith(UNNAMED_PREFIX)


def _is_mostly_empty(cells: list[str]) -> bool:
    return 2 * cells.count("") > len(cells)


def _is_sequential(cells: Sequence[str]) -> bool:
    """Return whether `cells` are mostly consecutive integers, in any order."""
    return bool(np.median(np.diff(sorted(int(cell) for cell in cells if cell.isdigit()))) == 1)


def _sample_rows(previews: Previews, column_count: int) -> RowSample:
    """Sample runs of 10 valid rows, so that sequential ids show, at even intervals, as rows may be sorted."""
    rows_per_file = max(200, min(SAMPLED_ROWS, SAMPLED_CELLS // column_count) // len(previews))
    sample = []
    for _, raw_batch in previews:
        rows = np.delete(np.arange(len(raw_batch)), list(raw_batch.rejected))
        stride = len(rows) // (rows_per_file + 1) + 1
        sample.append((raw_batch, rows[np.arange(len(rows)) // 10 % stride == 0]))
    if not any(len(rows) for _, rows in sample):
        file, raw_batch = previews[0]
        with attach_file_name(file.name):
            raw_batch.validate_any_row_readable()
    return sample


def _iter_sampled_columns(
    sample: RowSample, names: list[str], typed_names: Container[str]
) -> Iterator[tuple[str, list[str], list[str], set[str]]]:
    """Yield each column's name, its sampled cells trimmed and as categories, and a set of numeric cells.

    Columns are converted in groups, since each call into Arrow compiles its patterns again.
    """
    for start in range(0, len(names), COLUMN_GROUP_SIZE):
        group = names[start : start + COLUMN_GROUP_SIZE]
        trimmed = _get_sampled_cells(sample, group, strip_whitespace)
        categories = _get_sampled_cells(sample, group, cast_to_categories)
        untyped_columns = compress(categories, [name not in typed_names for name in group])
        numbers = find_numeric_cells(chain.from_iterable(untyped_columns))
        yield from zip(group, trimmed, categories, repeat(numbers))


def _get_sampled_cells(
    sample: RowSample, names: list[str], normalize: Callable[[StringArray], StringArray]
) -> list[list[str]]:
    """Return the normalized cells of each column in `names`. They are empty where a file lacks the column."""
    tables = []
    for raw_batch, rows in sample:
        empty_column = StringArray.empty(len(raw_batch))
        columns = [
            raw_batch.merge_duplicate_columns(name, join=False) if name else empty_column
            for name in map(make_column_resolver(raw_batch.columns), names)
        ]
        tables.append(StringArray.column_stack([cast_to_text(column)[rows] for column in columns], len(rows)))
    cells = clear_null_markers(normalize(StringArray.concatenate(tables).transpose().flatten())).to_list()
    row_count = len(cells) // len(names)
    return [cells[index * row_count : (index + 1) * row_count] for index in range(len(names))]
