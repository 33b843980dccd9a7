"""Normalizing, resolving and deduplicating column names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache

from nbayes.errors import UnreadableFileError
from nbayes.schema.definition import MAX_COLUMNS

UNNAMED_PREFIX = "Unnamed: "  # as in pandas, so that an index that it has saved gets the same name
DUPLICATE_SUFFIX = re.compile(r" \(\d+\)$")  # what `make_unique_column_names` adds to a repeated name


@lru_cache(4 * MAX_COLUMNS)
def normalize_column_name(name: str) -> str:
    """Return `name` case-folded, with single spaces between its words, unless it starts with `_`."""
    words = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split()
    return name if name.startswith("_") else " ".join(words)


def make_column_resolver(columns: Collection[str]) -> Callable[[str], str | None]:
    """Return a function that finds a name among `columns`: exactly, or else by its normalized form."""
    exact_names = set(columns)
    normalized_names = {normalize_column_name(column): column for column in reversed(list(columns))}
    return lambda name: name if name in exact_names else normalized_names.get(normalize_column_name(name))


def make_unique_column_names(header: Iterable[str]) -> tuple[str, ...]:
    """Return a distinct name for each cell of `header`."""
    names = []
    occurrences = Counter[str]()
    for index, cell in enumerate(header):
        name = cell.strip(" \t\r\n\xa0\ufeff") or f"{UNNAMED_PREFIX}{index}"
        occurrences[name] += 1
        names.append(name if occurrences[name] == 1 else f"{name} ({occurrences[name]})")
    validate_column_count(len(names))
    return tuple(names)


def list_duplicate_columns(names: Collection[str]) -> list[str]:
    """Return the `names` that repeat another, as `Tags (2)` repeats `Tags`."""
    return [name for duplicates in find_duplicate_columns(names).values() for name in duplicates]


def find_duplicate_columns(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the names of the later columns for each name that a header repeats."""
    duplicates: dict[str, list[str]] = {}
    distinct_names = dict.fromkeys(names)
    for name in distinct_names:
        if name.endswith(")") and (base := DUPLICATE_SUFFIX.sub("", name)) != name and base in distinct_names:
            duplicates.setdefault(base, []).append(name)
    return duplicates


def validate_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise UnreadableFileError(f"it has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}.")
