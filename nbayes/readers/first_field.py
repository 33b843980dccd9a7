"""Deciding, at prediction, whether the field before a line's first tab is text, or a label or an id."""

import re
from collections.abc import Sequence

import numpy as np

from nbayes.native.search import find_first_byte
from nbayes.native.strings import StringArray
from nbayes.readers.formats.scanning import SPACE
from nbayes.readers.raw_batch import RawBatch
from nbayes.schema.normalization import normalize_labels
from nbayes.schema.values import cast_to_text, strip_whitespace

ID_PATTERN = re.compile(r"[^\s\d]*\d\S*")  # one token with a digit


def get_unlabelled_text(raw_batch: RawBatch, classes: Sequence[str]) -> StringArray:
    """Return the text of lines that need no label: whole lines, unless the file has a leading column.

    Even then, a first field of several words that is not one of `classes` is part of the text.
    """
    lines = raw_batch.records
    assert lines is not None
    if not _has_leading_column(raw_batch.first_fields, classes):
        return lines
    fields = strip_whitespace(cast_to_text(raw_batch.columns["label"]))
    text = cast_to_text(raw_batch.columns["text"])
    rows = np.flatnonzero(find_first_byte(fields, SPACE, SPACE) < fields.ends)
    if not len(rows):
        return text
    rows = rows[~_is_class(fields[rows], classes)]
    starts = text.starts.copy()
    starts[rows] = lines.starts[rows]
    return StringArray(text.data, starts, text.ends)


def _has_leading_column(first_fields: Sequence[str | None], classes: Sequence[str]) -> bool:
    """Return whether most sampled lines start with a class or a null marker, or most with a distinct id."""
    fields = [field.strip() for field in first_fields if field is not None]
    labels = StringArray.from_list(fields)
    is_label = _is_class(labels, classes) | (normalize_labels(labels).lengths == 0)
    id_count = len(set(filter(ID_PATTERN.fullmatch, fields)))
    return 2 * int(is_label.sum()) > len(first_fields) or 2 * id_count > max(len(first_fields), 2)


def _is_class(fields: StringArray, classes: Sequence[str]) -> np.ndarray:
    class_hashes = normalize_labels(StringArray.from_list(classes)).compute_hashes()
    return np.isin(normalize_labels(fields).compute_hashes(), class_hashes)
