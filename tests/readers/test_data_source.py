"""Selecting a data source for a caller's data, and for a split that a map task has received."""

import os

import msgspec
import pyarrow as pa
from deltalake import write_deltalake

from nbayes.config.settings import Settings
from nbayes.readers.sources.delta import DeltaSource
from nbayes.readers.sources.factory import create_source, get_file_source, open_source
from nbayes.readers.sources.files import FileSource
from nbayes.readers.splits import Split

TABLE = pa.table({"label": ["a", "b"], "text": ["one", "two"]})


def test_serialized_split_finds_its_source_below_a_pattern(tmp_path):
    (tmp_path / "a.csv").write_text("label,text\na,one\nb,two\n")
    write_deltalake(tmp_path / "nested" / "table", TABLE)
    source = create_source(tmp_path)
    partitions = source.plan_partitions(source.list_files(), Settings(), 1 << 20)
    for partition, expected_type in zip(partitions, [FileSource, DeltaSource], strict=True):
        split = msgspec.json.decode(msgspec.json.encode(partition.splits[0]), type=Split)
        task_source = get_file_source(split.files[0])
        assert type(task_source) is expected_type
        assert sum(len(batch) for batch, _, _ in task_source.read_batches(split, None, None)) == 2


def test_file_source_has_absolute_patterns_and_can_skip_missing_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = create_source("absent/*.csv")
    assert source.patterns == [f"{tmp_path}/absent/*.csv"]
    assert source.list_files({}, missing_ok=True) == []


def test_frame_source_has_no_patterns_and_deletes_its_file():
    with open_source(TABLE) as source:
        (file,) = source.list_files()
        assert source.patterns == []
        assert source.description == file.name == "table"
    assert not os.path.exists(file.path)
