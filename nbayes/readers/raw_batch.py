"""`RawBatch`, which every format's reader yields, and the projection that selects its columns."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np

from nbayes.config.settings import InputFormatName
from nbayes.errors import UnreadableFileError
from nbayes.messages import format_name_list, format_setting
from nbayes.native.strings import StringArray
from nbayes.readers.formats.registry import PLAIN_FORMATS
from nbayes.schema.column_names import (
    DUPLICATE_SUFFIX,
    find_duplicate_columns,
    make_column_resolver,
    normalize_column_name,
)
from nbayes.schema.values import Column, cast_to_text, clear_null_markers, replace_cells, strip_whitespace

MULTIPLE_LABELS_REASON = "several labels; give each row one"

ColumnProjection = Collection[str] | None  # the normalized names of the columns to read, or None for all


@dataclass
class RawBatch:
    """Consecutive rows of the input by column, before they are matched to a schema."""

    format: InputFormatName
    names: tuple[str, ...]  # of all the columns, including those outside the projection
    columns: dict[str, Column]
    line_numbers: np.ndarray
    lines_read: int
    rejected: dict[int, str] = field(default_factory=dict)  # row index → reason
    records: StringArray | None = None  # whole rows, if the format stores them as text
    label_errors: dict[int, str] = field(default_factory=dict)  # rejected only if labels are requested
    multi_value_rows: dict[str, list[int]] = field(default_factory=dict)  # by column
    invalid_utf8_rows: dict[str, list[int]] = field(default_factory=dict)  # by column
    file_indices: np.ndarray | int = 0
    has_typed_numbers: bool = False  # If so, their text has a decimal point in any locale.
    is_semicolon_separated: bool = False  # This suggests decimal commas.
    non_feature_columns: set[str] = field(
        default_factory=set
    )  # columns that are features only if a setting says so
    notes: list[str] = field(default_factory=list)  # what was detected about the file, for the log
    scored_row_count: int = 0  # the number of leading rows that an earlier run has scored
    skipped_lines: dict[int, str] = field(default_factory=dict)  # line number → why it is not a row
    starts_file: bool = False
    ends_file: bool = False  # set only for tables that can have a footer
    trailing_row_count: int = 0  # the number of rows that follow a blank line at the end of the file
    first_fields: Sequence[str | None] = ()  # of a text file's first lines; None for a line with no tab

    def __len__(self) -> int:
        return len(self.line_numbers)

    def count_rows_through(self, line: int, record: str) -> int:
        """Return the number of rows before `line`, plus the row on it if its text is still `record`."""
        if not line or not self.records:
            return 0
        index = int(np.searchsorted(self.line_numbers, line))
        is_unchanged = line in self.line_numbers and self.records[index : index + 1].to_list() == [record]
        return index + is_unchanged

    def add_constant_columns(self, values: dict[str, str]) -> None:
        """Add a constant column for each name in `values` that is not a column yet."""
        for name, value in values.items():
            if not make_column_resolver(self.names)(name):
                self.names += (name,)
                self.columns[name] = StringArray.from_list([value])[np.zeros(len(self), np.int64)]

    @cached_property
    def duplicate_columns(self) -> dict[str, list[str]]:
        return find_duplicate_columns(self.columns)

    def merge_duplicate_columns(self, name: str, join: bool) -> Column:
        """Return a column merged with its duplicates: all cells if `join`, or else the first nonempty."""
        if name not in self.duplicate_columns:
            return self.columns[name]
        columns = [
            clear_null_markers(strip_whitespace(cast_to_text(self.columns[column_name])))
            for column_name in (name, *self.duplicate_columns[name])
        ]
        if join:
            return strip_whitespace(StringArray.join(columns, " "))
        return reduce(
            lambda merged, column: replace_cells(merged, merged.lengths == 0, column[merged.lengths == 0]),
            columns,
        )

    def validate_any_row_readable(self) -> None:
        if len(self.rejected) == len(self):
            raise UnreadableFileError(f"no row can be read. Line {self.line_numbers[0]}: {self.rejected[0]}.")

    def make_missing_column_error(self, name: str, hint: str) -> UnreadableFileError:
        if self.format in PLAIN_FORMATS:
            return UnreadableFileError(f"it has no header that names the column {name!r}. {hint}")
        if self.format == "csv":
            hint += f" If it has no header, name its columns with {format_setting('columns')}."
        return UnreadableFileError(f"it has no column {name!r}, only {format_name_list(self.names)}. {hint}")


def project_columns(names: Iterable[str], projection: ColumnProjection) -> list[str]:
    """Return the `names` that are in `projection`, or are duplicates of a column in it."""
    return [
        name
        for name in names
        if projection is None
        or normalize_column_name(name) in projection
        or normalize_column_name(DUPLICATE_SUFFIX.sub("", name)) in projection
    ]


def is_projected_parent(name: str, projection: ColumnProjection) -> bool:
    """Return whether a column of objects contains a projected one, as `fields` contains `fields.team`."""
    return projection is None or any(
        path.startswith(f"{normalize_column_name(name)}.") for path in projection if "." in path
    )


def is_needed_column(name: str, projection: ColumnProjection) -> bool:
    """Return whether a column is in `projection` or contains one that is."""
    return bool(project_columns([name], projection)) or is_projected_parent(name, projection)
