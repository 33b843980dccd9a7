"""The formats whose cells have types."""

import datetime
import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nbayes.config.settings import Settings
from nbayes.errors import DataError
from nbayes.readers.formats.columnar import make_table_request, read_table
from nbayes.schema.definition import PLAIN_TEXT_SCHEMA, Schema

FRAME = pd.DataFrame(
    {
        "ID": ["007", "NA", "x"],
        "label": [1, 2, 3],
        "text": ["one\ntwo", None, "中文"],
        "doors": [3.0, None, 2.5],
        "new": [True, False, True],
        "price": [0.1, None, 12345678901234.0],
    }
)
OPTIONS = {"categorical": ["doors"]}
ROWS = [
    ("1", "one\ntwo", "3", "true", 0.1),
    ("2", "", "", "false", None),
    ("3", "中文", "2.5", "true", 12345678901234),
]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "parquet": lambda frame, path: frame.to_parquet(path, row_group_size=50),
    "orc": lambda frame, path: frame.to_orc(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.mark.parametrize("repetitions", [1, 100])
@pytest.mark.parametrize("extension", WRITERS)
def test_cells_are_equal_in_every_format(read_input, tmp_path, extension, repetitions):
    path = tmp_path / f"a.{extension}"
    WRITERS[extension](pd.concat([FRAME] * repetitions, ignore_index=True), path)
    result = read_input(path, split_bytes=5000, **OPTIONS)
    assert result.columns_by_type == ("label", "ID", ("text",), ("doors", "new"), ("price",))
    assert (result.rows, result.ids) == (ROWS * repetitions, ["007", "NA", "x"] * repetitions)
    assert result.lines == sorted(set(result.lines))


def test_in_memory_table_is_read_like_a_file(collect_batches):
    table = pa.Table.from_pandas(FRAME)
    schema = Schema("label", "ID", ("text",), ("doors", "new"), ("price",))
    request = make_table_request(table, Settings(), schema, labelled=True)
    assert collect_batches([read_table(table, request)]).rows == ROWS


@pytest.mark.parametrize("extension", ["parquet", "orc"])
def test_hive_partitions_are_columns_and_files_need_no_extension(read_input, write_file, tmp_path, extension):
    for label, region in (("a%2Fb", "north"), ("c", "__HIVE_DEFAULT_PARTITION__")):
        path = write_file(f"table/day=2024-05-01/label={label}/region={region}/000000_0", "")
        WRITERS[extension](pd.DataFrame({"text": ["one"]}), path)
    write_file("table/_SUCCESS", "")
    assert read_input(tmp_path / "table").rows == [("a/b", "one", "north"), ("c", "one", "")]


def test_parquet_is_split_at_row_groups(read_input, tmp_path):
    table = pa.table({"label": ["a", "b"] * 50, "text": [f"row {index}" for index in range(100)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=10)
    result = read_input(tmp_path / "a.parquet", split_bytes=100, keep="record")
    assert (result.split_count, result.lines) == (10, list(range(1, 101)))
    assert result.kept_columns["record"][99] == "b\trow 99"


def test_list_binary_dictionary_and_float32_columns_are_converted(read_input, tmp_path):
    columns = {
        "label": [["a"], ["a", "b"], ["c"]],
        "text": [b"one", b"two", b"\xff"],
        "kind": pa.array(["x", "y", "z"]).dictionary_encode(),
        "day": [datetime.datetime(2024, 5, 1)] * 3,
        "share": pa.array([0.1] * 3, pa.float32()),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    result = read_input(tmp_path / "a.parquet", categorical="day")
    assert (result.rows[0], list(result.rejected)) == (("a", "one", "x", "2024-05-01", 0.1), [2, 3])


@pytest.mark.parametrize("leading_row_count", [1, 100])
def test_irregular_json_lines_are_coerced_or_rejected(read_input, write_file, leading_row_count):
    irregular_lines = [
        '{"label": 7, "text": NaN}',
        "{broken",
        "[1]",
        '{"label": ["a", "b"]}',
        r'{"text": "\ud83d"}',
    ]
    result = read_input(
        write_file(
            "a.jsonl", "\n".join(['{"label": "a", "text": "x"}'] * leading_row_count + irregular_lines)
        )
    )
    assert result.rows[leading_row_count:] == [("7", ""), ("", ""), ("", ""), ("", ""), ("", "?")]
    assert [line - leading_row_count for line in result.rejected] == [2, 3, 4]


def test_json_key_may_appear_late_and_in_another_case(read_input, write_file):
    rows = [{"text": "x"}] * 100 + [{"text": "y", "Colour": "red"}, {"Text": "z"}]
    model = Schema(text=("text",), categorical=("colour",))
    result = read_input(write_file("a.jsonl", "\n".join(map(json.dumps, rows))), model=model)
    assert result.rows[-3:] == [("", "x", ""), ("", "y", "red"), ("", "z", "")]


def test_workbook_reader_skips_notes_sheet_and_title(read_input, tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = "Notes"
    sheet = book.create_sheet("Data")
    for address, value in {"B2": "May", "B4": "Label", "C4": "Text", "B6": "a", "C6": "one"}.items():
        sheet[address] = value
    book.save(tmp_path / "a.xlsx")
    result = read_input(tmp_path / "a.xlsx")
    assert (result.rows, result.lines) == ([("a", "one")], [6])


@pytest.mark.parametrize("extension", ["parquet", "orc", "xlsx", "json"])
def test_truncated_file_raises_an_error(read_input, write_file, tmp_path, extension):
    WRITERS[extension](FRAME, intact_path := tmp_path / f"a.{extension}")
    with pytest.raises(DataError, match=rf"truncated\.{extension}: "):
        read_input(
            write_file(f"truncated.{extension}", intact_path.read_bytes()[:-40]), model=PLAIN_TEXT_SCHEMA
        )
