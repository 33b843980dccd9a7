"""Converting in-memory texts, tables and sparse matrices to batches for scoring."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nbayes.config.settings import parse_settings
from nbayes.native.strings import StringArray
from nbayes.output.formatter import warn_blank_columns
from nbayes.readers.key_mismatches import find_key_mismatches
from nbayes.registry.version import Manifest
from nbayes.schema.batch import Batch, Rows
from nbayes.schema.column_names import normalize_column_name
from nbayes.schema.definition import Schema

BATCH_ROWS = 2048

Record = Mapping[str, Any]


def collect_records(data: Any) -> list[Record]:
    """Return the rows of `data` if all are dicts, and otherwise an empty list.

    As in JSON Lines, keys that normalize to the same column name are renamed to the first such key.
    """
    rows = [data] if isinstance(data, Mapping) else data
    if not (isinstance(rows, Sequence) and rows and all(isinstance(row, Mapping) for row in rows)):
        return []
    keys = dict.fromkeys(key for row in rows for key in row)
    first_keys = {normalize_column_name(str(key)): key for key in reversed(keys)}
    if len(first_keys) == len(keys):
        return list(rows)
    canonical = {key: first_keys[normalize_column_name(str(key))] for key in keys}
    # A row that also has the canonical key keeps both.
    return [
        {key if canonical[key] in row else canonical[key]: value for key, value in row.items()}
        for row in rows
    ]


def iter_text_batches(texts: list[str] | StringArray, schema: Schema) -> Iterator[Batch]:
    """Yield batches with `texts` in the main text column, and a missing value in every other column."""
    for start in range(0, len(texts), BATCH_ROWS):
        chunk = texts[start : start + BATCH_ROWS]
        column = StringArray.from_list(chunk) if isinstance(chunk, list) else chunk
        zeros = np.zeros(len(column), np.int64)
        blank = StringArray(column.data, zeros, zeros)
        rows = Rows(
            blank,
            [column if name in schema.required_text_columns else blank for name in schema.text],
            StringArray.empty(len(column), len(schema.categorical)),
            np.full((len(column), len(schema.numeric)), np.nan),
        )
        yield Batch(rows, zeros, zeros, 0)


def iter_table_batches(
    table: Any, records: list[Record], manifest: Manifest, ignore: Iterable[str]
) -> Iterator[Batch]:
    """Yield the batches of an Arrow `table`. `records` are the dicts that it was built from, if any."""
    from nbayes.readers.formats.columnar import make_table_request, read_table  # Texts don't need Arrow.

    schema = manifest.prediction_schema
    settings = manifest.get_prediction_settings(
        parse_settings({"ignore": ignore if isinstance(ignore, str) else list(ignore)})
    )
    request = make_table_request(table, settings, schema, labelled=False)
    nonempty_columns = np.zeros(len(schema.features), bool)
    for start in range(0, len(table), BATCH_ROWS):
        batch = read_table(table.slice(start, BATCH_ROWS), request)
        if records:  # The table has the union of the records' keys.
            load_records = partial(map, records[start : start + BATCH_ROWS].__getitem__)
            batch = replace(
                batch, notes=find_key_mismatches(request, table.column_names, batch.rows, load_records)
            )
        nonempty_columns |= batch.rows.nonempty_columns
        yield batch
    warn_blank_columns(schema, settings.ignore, nonempty_columns, len(table))
