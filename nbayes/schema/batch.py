"""`Rows` and `Batch`: parsed rows as arrays, which is how readers hand them to the kernels."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from nbayes.native.strings import StringArray, compute_offsets
from nbayes.storage.blocks import Block, downcast


@dataclass(frozen=True)
class Rows:
    """The features and labels of consecutive rows, with the columns in the schema's order.

    Categorical and numeric cells are each one array, so that 1,000 columns take no more calls than one.
    """

    labels: StringArray  # empty where there is none
    text: list[StringArray]
    categorical: StringArray  # of shape (n_rows, n_columns); empty where missing
    numeric: np.ndarray  # of shape (n_rows, n_columns); float64, finite or NaN where missing
    weights: np.ndarray | None = None  # int64, in WEIGHT_UNIT, if the schema has a column of them

    @classmethod
    def from_text(cls, labels: StringArray, *text: StringArray) -> "Rows":
        return cls(labels, list(text), StringArray.empty(len(labels), 0), np.empty((len(labels), 0)))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def sizes(self) -> np.ndarray:
        """The size of each row's features in bytes, at 8 for each categorical or numeric cell."""
        fixed_bytes = 8 * (self.categorical.width + self.numeric.shape[1])
        return sum((column.lengths for column in self.text), np.full(len(self), fixed_bytes))

    @property
    def nonempty_columns(self) -> np.ndarray:
        """For each feature column, whether any row has a value."""
        text = np.array([column.lengths.any() for column in self.text], bool)
        return np.concatenate(
            [text, self.categorical.lengths.any(axis=0), ~np.isnan(self.numeric).all(axis=0)]
        )

    def __getitem__(self, rows: Any) -> "Rows":
        text = [column[rows] for column in self.text]
        weights = None if self.weights is None else self.weights[rows]
        return Rows(self.labels[rows], text, self.categorical[rows], self.numeric[rows], weights)

    @classmethod
    def concatenate(cls, parts: list["Rows"]) -> "Rows":
        return cls(
            labels=StringArray.concatenate([part.labels for part in parts]),
            text=[
                StringArray.concatenate(column) for column in zip(*(part.text for part in parts), strict=True)
            ],
            categorical=StringArray.concatenate([part.categorical for part in parts]),
            numeric=np.concatenate([part.numeric for part in parts]),
            weights=None if parts[0].weights is None else np.concatenate([part.weights for part in parts]),
        )

    @classmethod
    def from_block(cls, block: Block) -> "Rows":
        text_indices, categorical_indices, numeric_indices = map(range, block["columns"].tolist())
        rows = cls.from_text(
            StringArray.from_block(block, "labels"),
            *(StringArray.from_block(block, f"text {index}") for index in text_indices),
        )
        if categorical_indices:
            data = np.concatenate([block[f"categorical {index}"] for index in categorical_indices])
            lengths = np.concatenate([block[f"categorical {index} lengths"] for index in categorical_indices])
            by_column = StringArray.from_lengths(data, lengths).reshape(len(categorical_indices), len(rows))
            rows = replace(rows, categorical=by_column.transpose())
        if numeric_indices:
            rows = replace(
                rows, numeric=np.column_stack([block[f"numeric {index}"] for index in numeric_indices])
            )
        return replace(rows, weights=block.get("weights"))

    def to_block(self) -> Block:
        block = {"columns": np.array([len(self.text), self.categorical.width, self.numeric.shape[1]])}
        block |= self.labels.to_block("labels")
        if self.weights is not None:
            block["weights"] = self.weights
        for index, column in enumerate(self.text):
            block |= column.to_block(f"text {index}")
        by_column = self.categorical.transpose().pack()
        lengths = downcast(by_column.lengths)
        offsets = compute_offsets(lengths.sum(axis=1)).tolist()
        for index, (start, end) in enumerate(itertools.pairwise(offsets)):
            block[f"categorical {index}"] = by_column.data[start:end]
            block[f"categorical {index} lengths"] = lengths[index]
        return block | {f"numeric {index}": column for index, column in enumerate(self.numeric.T.copy())}


class RowStatus(IntEnum):
    """Whether a labelled row is used in training and, if not, the reason."""

    USED = 0
    SUPERSEDED = 1  # by a newer row with the same key
    TOO_OLD = 2
    CORRECTION = 3  # It only relabels other rows.
    BAD_TIME = 4


class SkippedLine(NamedTuple):
    """A line that is neither blank nor a row, such as a title or a footer."""

    file: int  # its index in `Split.files`
    line: int
    reason: str


@dataclass(frozen=True)
class Batch:
    """A few megabytes of rows, with their file and line. Entirely empty rows are left out."""

    rows: Rows
    file_indices: np.ndarray  # int64: each row's index in `Split.files`
    line_numbers: np.ndarray  # int64: each row's line or row number, from 1 at the start of the split or file
    lines_read: int  # of the file so far, from the start of the split; the next split continues from it
    rejected: dict[int, str] = field(default_factory=dict)  # row index → reason; its features are empty
    ids: StringArray | None = None
    kept_columns: dict[str, StringArray] = field(default_factory=dict)
    statuses: np.ndarray | None = None  # if its split has a selection; an unused row has no label
    notes: StringArray | None = None  # for the output's `note` column; empty in a row that has none
    # `concatenate` and `to_block` keep neither of these, so log them first.
    summary_rows: dict[int, str] = field(default_factory=dict)  # row index → reason; empty, and skipped
    skipped_lines: list[SkippedLine] = field(default_factory=list)

    def slice_rows(self, start: int, stop: int) -> "Batch":
        if start == 0 and stop >= len(self.rows):
            return self
        rows = slice(start, stop)
        return Batch(
            rows=self.rows[rows],
            file_indices=self.file_indices[rows],
            line_numbers=self.line_numbers[rows],
            lines_read=self.lines_read,
            rejected={row - start: reason for row, reason in self.rejected.items() if start <= row < stop},
            ids=None if self.ids is None else self.ids[rows],
            kept_columns={name: column[rows] for name, column in self.kept_columns.items()},
            notes=None if self.notes is None else self.notes[rows],
            summary_rows={
                row - start: reason for row, reason in self.summary_rows.items() if start <= row < stop
            },
        )

    def iter_slices(self, max_rows: int, start: int = 0) -> Iterator["Batch"]:
        """Yield the rows from `start` on, in at least one batch, each of at most `max_rows`."""
        for offset in range(start, max(len(self.rows), start + 1), max_rows):
            batch = self.slice_rows(offset, offset + max_rows)
            yield replace(batch, skipped_lines=self.skipped_lines) if offset == start else batch

    @classmethod
    def concatenate(cls, parts: list["Batch"]) -> "Batch":
        if len(parts) == 1:
            return parts[0]
        starts = itertools.accumulate((len(part.rows) for part in parts), initial=0)

        def concatenate_optional(columns: list[StringArray | None]) -> StringArray | None:
            if all(column is None for column in columns):
                return None
            return StringArray.concatenate(
                [
                    column or StringArray.empty(len(part.rows))
                    for part, column in zip(parts, columns, strict=True)
                ]
            )

        return cls(
            rows=Rows.concatenate([part.rows for part in parts]),
            file_indices=np.concatenate([part.file_indices for part in parts]),
            line_numbers=np.concatenate([part.line_numbers for part in parts]),
            lines_read=parts[-1].lines_read,
            rejected={
                start + row: reason
                for part, start in zip(parts, starts, strict=False)
                for row, reason in part.rejected.items()
            },
            ids=concatenate_optional([part.ids for part in parts]),
            kept_columns={
                name: StringArray.concatenate([part.kept_columns[name] for part in parts])
                for name in parts[0].kept_columns
            },
            notes=concatenate_optional([part.notes for part in parts]),
        )

    @classmethod
    def from_block(cls, block: Block) -> "Batch":
        """Return what `to_block` stored, which is everything but the features."""
        reasons = StringArray.from_block(block, "reasons").to_list()
        return cls(
            rows=Rows.from_text(StringArray.from_block(block, "labels")),
            file_indices=block["files"].astype(np.int64),
            line_numbers=block["lines"],
            lines_read=0,
            rejected=dict(zip(block["rejected"].tolist(), reasons, strict=True)),
            ids=StringArray.from_block(block, "ids") if "ids" in block else None,
            kept_columns={
                name: StringArray.from_block(block, f"kept {index}")
                for index, name in enumerate(StringArray.from_block(block, "kept").to_list())
            },
            notes=StringArray.from_block(block, "notes") if "notes" in block else None,
        )

    def to_block(self) -> Block:
        block = {
            "files": downcast(self.file_indices),
            "lines": self.line_numbers,
            "rejected": np.array(list(self.rejected), np.int64),
        }
        string_arrays = {
            "labels": self.rows.labels,
            "reasons": StringArray.from_list(self.rejected.values()),
            "kept": StringArray.from_list(self.kept_columns),
            "ids": self.ids,
            **{f"kept {index}": column for index, column in enumerate(self.kept_columns.values())},
            "notes": self.notes,
        }
        for name, strings in string_arrays.items():
            if strings is not None:
                block |= strings.to_block(name)
        return block
