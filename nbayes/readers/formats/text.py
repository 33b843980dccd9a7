"""Reading text with no quoting: `label<TAB>text`, and plain, fastText and positional lines."""

from collections.abc import Iterable, Iterator

import numpy as np

from nbayes.messages import format_setting_key
from nbayes.native.search import find_first_byte
from nbayes.native.strings import StringArray, compute_offsets
from nbayes.readers.formats.layout import FASTTEXT_LABEL_PREFIX, FileLayout
from nbayes.readers.formats.scanning import QUOTE, SPACE, TAB, find_records
from nbayes.readers.raw_batch import MULTIPLE_LABELS_REASON, ColumnProjection, RawBatch
from nbayes.schema.arrow import arrow_to_integers
from nbayes.schema.values import clear_cells, strip_whitespace

HIVE_SEPARATOR = 1
SAMPLED_LINES = 100  # at the start of a file, to decide whether its lines start with a label or an id
MISSING_TAB_REASON = (
    "no tab between the label and the text; put one there, or name a header's label column with "
    f"{format_setting_key('label')}, or give {format_setting_key('format', 'positional')} "
    "for single values with spaces between them"
)

SplitLines = tuple[StringArray, StringArray, dict[int, str]]  # labels, texts, and label errors by row index


def iter_line_batches(blocks: Iterable[bytes], layout: FileLayout) -> Iterator[tuple[RawBatch, StringArray]]:
    """Yield, for each block, a batch with no columns yet and its nonblank lines."""
    lines_read = 0
    for records in map(find_records, blocks):
        raw_batch = RawBatch(
            format=layout.format,
            names=layout.columns,
            columns={},
            line_numbers=records.line_numbers + lines_read,
            lines_read=lines_read + records.line_count,
            rejected=records.rejected,
            records=records.spans,
        )
        lines_read += records.line_count
        yield raw_batch, records.spans


def read_text(
    blocks: Iterable[bytes], layout: FileLayout, _projection: ColumnProjection
) -> Iterator[RawBatch]:
    """Yield a batch for each block, with the columns `label` and `text`."""
    split_lines = {"text": _split_at_tab, "lines": _split_unlabelled, "fasttext": _split_fasttext}[
        layout.format
    ]
    first_fields = _list_first_fields(find_records(layout.head).spans[:SAMPLED_LINES])
    for raw_batch, lines in iter_line_batches(blocks, layout):
        labels, text, raw_batch.label_errors = split_lines(lines)
        if not layout.head:  # A pipe's sample grows as its lines arrive.
            first_fields = first_fields + _list_first_fields(lines[: SAMPLED_LINES - len(first_fields)])
        raw_batch.first_fields = first_fields
        raw_batch.names = ("label", "text")
        raw_batch.columns = {"label": labels, "text": text}
        yield raw_batch


def _list_first_fields(lines: StringArray) -> list[str | None]:
    """Return the text before each line's first tab, or None if it has no tab."""
    fields, _, rows_without_tab = _split_at_tab(lines)
    return [None if row in rows_without_tab else field for row, field in enumerate(fields.to_list())]


def _split_unlabelled(lines: StringArray) -> SplitLines:
    return StringArray.empty(len(lines)), lines, {}


def _split_at_offsets(
    lines: StringArray, offsets: np.ndarray, has_label: np.ndarray
) -> tuple[StringArray, StringArray]:
    """Return the parts before and after the byte at each offset. A line without a label is all text."""
    labels = StringArray(lines.data, lines.starts, np.where(has_label, offsets, lines.starts))
    text_starts = np.where(has_label, np.minimum(offsets + 1, lines.ends), lines.starts)
    return labels, StringArray(lines.data, text_starts, lines.ends)


def _split_at_tab(lines: StringArray) -> SplitLines:
    tab_offsets = find_first_byte(lines, TAB, HIVE_SEPARATOR)
    has_label = tab_offsets < lines.ends
    labels, text = _split_at_offsets(lines, tab_offsets, has_label)
    is_quoted = (
        (lines.data[labels.starts] == QUOTE) & (lines.data[labels.ends - 1] == QUOTE) & (labels.lengths > 1)
    )
    labels = StringArray(lines.data, labels.starts + is_quoted, labels.ends - is_quoted)  # R quotes labels.
    return labels, text, dict.fromkeys(np.flatnonzero(~has_label).tolist(), MISSING_TAB_REASON)


def _split_fasttext(lines: StringArray) -> SplitLines:
    import pyarrow.compute as pc

    lines = strip_whitespace(lines)
    array = lines.to_arrow()
    label_counts = arrow_to_integers(pc.count_substring(array, FASTTEXT_LABEL_PREFIX))
    has_label = arrow_to_integers(pc.starts_with(array, FASTTEXT_LABEL_PREFIX)) > 0
    labels, text = _split_at_offsets(lines, find_first_byte(lines, SPACE, TAB), has_label)
    label_starts = labels.starts + np.where(has_label, len(FASTTEXT_LABEL_PREFIX), 0)
    errors = dict.fromkeys(np.flatnonzero(label_counts > has_label).tolist(), "the label must start the line")
    errors |= dict.fromkeys(np.flatnonzero(label_counts > 1).tolist(), MULTIPLE_LABELS_REASON)
    return StringArray(labels.data, label_starts, labels.ends), text, errors


def read_positional(
    blocks: Iterable[bytes], layout: FileLayout, _projection: ColumnProjection
) -> Iterator[RawBatch]:
    """Yield a batch for each block, with a column for each whitespace-separated field."""
    import pyarrow.compute as pc

    expected_width = len(layout.columns)
    for raw_batch, lines in iter_line_batches(blocks, layout):
        field_lists = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines.to_arrow()))
        widths = arrow_to_integers(pc.list_value_length(field_lists))
        fields = StringArray.from_arrow(field_lists.values)
        row_offsets = compute_offsets(widths)[:-1]
        ragged_rows = np.flatnonzero(widths != expected_width)
        for row in ragged_rows.tolist():
            raw_batch.rejected.setdefault(
                row, f"{widths[row]} fields, where the other lines have {expected_width}"
            )
        for index, name in enumerate(layout.columns):
            raw_batch.columns[name] = clear_cells(
                fields[row_offsets + np.minimum(index, widths - 1)], ragged_rows
            )
        yield raw_batch
