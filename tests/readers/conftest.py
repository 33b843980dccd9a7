"""Fixtures that read input as the jobs do, and return the result as plain lists."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from nbayes.config.settings import parse_settings
from nbayes.readers.discovery import discover_files
from nbayes.readers.inference.prediction_request import make_prediction_request
from nbayes.readers.inference.schema import infer_schema
from nbayes.readers.partitioning import plan_partitions
from nbayes.readers.split_reader import read_split
from nbayes.readers.splits import compute_line_offsets
from nbayes.schema.definition import ColumnRequest, Schema


@dataclass
class ReadResult:
    schema: Schema
    split_count: int = 0
    rows: list = field(default_factory=list)  # (label, texts…, categories…, numbers…)
    lines: list = field(default_factory=list)  # each row's line number
    rejected: dict = field(default_factory=dict)  # line number → reason
    ids: list = field(default_factory=list)
    kept_columns: dict = field(default_factory=dict)

    @property
    def columns_by_type(self):
        schema = self.schema
        return schema.label, schema.id, schema.text, schema.categorical, schema.numeric

    def add_batch(self, batch, line_offset=0):
        rows = batch.rows
        line_numbers = (batch.line_numbers + line_offset).tolist()
        columns = [strings.to_list() for strings in (rows.labels, *rows.text, *rows.categorical.transpose())]
        columns += [np.where(np.isnan(values), None, values).tolist() for values in rows.numeric.T]
        self.rows += zip(*columns, strict=True)
        self.lines += line_numbers
        self.rejected |= {line_numbers[row]: reason for row, reason in batch.rejected.items()}
        self.ids += batch.ids.to_list() if batch.ids else []
        for name, strings in batch.kept_columns.items():
            self.kept_columns.setdefault(name, []).extend(strings.to_list())


@pytest.fixture
def collect_batches():
    def collect_batches(batches):
        result = ReadResult(Schema())
        for batch in batches:
            result.add_batch(batch)
        return result

    return collect_batches


@pytest.fixture
def read_input():
    """Read for training or, if `model` is a schema, for prediction."""

    def read_input(*paths, model=None, labelled=False, split_bytes=1 << 30, **options):
        settings = parse_settings(options)
        partitions = plan_partitions(discover_files(list(map(str, paths))), settings, split_bytes, model)
        if model:
            request = make_prediction_request(partitions, settings, model, labelled)
        else:
            request = ColumnRequest(infer_schema(partitions, settings)[0], labelled=True, keep=settings.keep)
        splits = [split for partition in partitions for split in partition.splits]
        batches_by_split = [list(read_split(split, request)) for split in splits]
        line_counts = [batches[-1].lines_read if batches else 0 for batches in batches_by_split]
        result = ReadResult(request.schema, len(splits))
        for batches, offset in zip(batches_by_split, compute_line_offsets(splits, line_counts), strict=True):
            for batch in batches:
                result.add_batch(batch, offset)
        return result

    return read_input


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file
