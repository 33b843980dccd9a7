"""Notes for rows that lack a feature and have an unknown key, which suggests a renamed or misspelt key.

A row lacks a feature if the key or column is absent, or if a required text column is empty. An empty
category or number under its own key is an ordinary missing value.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from nbayes.messages import format_name_list
from nbayes.native.strings import StringArray
from nbayes.schema.batch import Rows
from nbayes.schema.column_names import DUPLICATE_SUFFIX, UNNAMED_PREFIX, normalize_column_name
from nbayes.schema.definition import RECORD_COLUMN, ColumnRequest

MAX_LISTED_KEYS = 5

ObjectLoader = Callable[[np.ndarray], Iterable[Mapping[str, Any]]]  # row indices → those rows' objects


def find_key_mismatches(
    request: ColumnRequest,
    column_names: Iterable[str],
    rows: Rows,
    load_objects: ObjectLoader | None = None,
) -> StringArray | None:
    """Return each row's note, empty where its keys match, or None if no row has a note.

    `column_names` has every top-level key of the input. `load_objects` is for rows whose keys can differ.
    """
    column_names = tuple(column_names)
    checker = _KeyChecker(request)
    if not (checker.find_unknown_keys(column_names) or (load_objects and checker.parent_keys)):
        return None
    schema = request.schema
    empty_text = np.zeros((len(rows), len(schema.text)), bool)
    for index, column in enumerate(rows.text):
        empty_text[:, index] = column.lengths == 0
    empty_required = empty_text & np.array([name not in schema.optional for name in schema.text], bool)
    format_note = cache(checker.format_note)
    note_indices = np.zeros(len(rows), np.int64)
    if load_objects is None:
        indices = np.flatnonzero(empty_required.any(axis=1))
        patterns, pattern_indices = np.unique(empty_required[indices], axis=0, return_inverse=True)
        notes = [format_note(column_names, ())]
        notes += [format_note(column_names, tuple(pattern)) for pattern in patterns.tolist()]
        note_indices[indices] = 1 + pattern_indices.ravel()
    else:
        has_empty_cell = (rows.categorical.lengths == 0).any(axis=1) | np.isnan(rows.numeric).any(axis=1)
        indices = np.flatnonzero(empty_text.any(axis=1) | has_empty_cell)
        notes = [""]
        for row, index in zip(load_objects(indices), indices.tolist(), strict=True):
            notes.append(format_note(tuple(checker.list_keys(row)), tuple(empty_required[index].tolist())))
        note_indices[indices] = 1 + np.arange(len(indices))
    return StringArray.from_list(notes)[note_indices] if any(notes) else None


def decode_objects(records: StringArray, indices: np.ndarray) -> Iterator[Mapping[str, Any]]:
    """Decode the JSON Lines `records` at `indices`. A record that isn't an object has no keys."""
    for record in records[indices].to_list():
        try:
            value = json.loads(record.removeprefix("\ufeff"), strict=False)
        except (ValueError, RecursionError):
            value = None
        yield value if isinstance(value, dict) else {}


class _KeyChecker:
    """Compares a row's keys with the columns of a request, by their normalized names."""

    def __init__(self, request: ColumnRequest) -> None:
        schema = request.schema
        self._text_columns = schema.text
        self._features = [name for name in schema.features if name not in request.ignore]
        names = (
            schema.label,
            schema.id,
            "id",
            RECORD_COLUMN,
            *schema.features,
            *request.keep,
            *schema.known_columns,
        )
        self._known_keys = {normalize_column_name(name) for name in names if name}
        # The keys of the objects that hold nested columns: `fields` for `fields.team`.
        self.parent_keys = {
            name[:index]
            for name in self._known_keys
            if "." in name
            for index in range(len(name))
            if name[index] == "."
        }

    def list_keys(self, row: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
        """Yield the keys of `row`, and the dotted paths within the objects that hold nested columns."""
        for key, value in row.items():
            path = f"{prefix}{key}"
            yield path
            if (
                self.parent_keys
                and isinstance(value, Mapping)
                and normalize_column_name(path) in self.parent_keys
            ):
                yield from self.list_keys(value, f"{path}.")

    def find_unknown_keys(self, keys: Iterable[str]) -> list[str]:
        return [
            key
            for key in keys
            if normalize_column_name(key) not in self._known_keys
            and normalize_column_name(key) not in self.parent_keys
            and normalize_column_name(DUPLICATE_SUFFIX.sub("", key)) not in self._known_keys
            and not key.startswith(UNNAMED_PREFIX)
        ]

    def format_note(self, keys: Sequence[str], is_text_empty: Sequence[bool]) -> str:
        """Return the note for a row with `keys`. `is_text_empty` is indexed by text column."""
        empty = {name for name, is_empty in zip(self._text_columns, is_text_empty, strict=False) if is_empty}
        present = set(map(normalize_column_name, keys))
        missing = [
            name for name in self._features if name in empty or normalize_column_name(name) not in present
        ]
        unknown = self.find_unknown_keys(keys)
        if not (missing and unknown):
            return ""
        return (
            f"missing feature {format_name_list(missing, MAX_LISTED_KEYS)} "
            f"and unknown key {format_name_list(unknown, MAX_LISTED_KEYS)}"
        )
