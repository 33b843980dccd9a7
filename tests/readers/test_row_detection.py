"""Only structure decides which lines are rows, and which part of a line is text."""

import csv
import io

import pytest

from nbayes.config.settings import Settings
from nbayes.native.strings import StringArray
from nbayes.readers.formats.footers import is_ruler
from nbayes.readers.formats.formula_guard import escape_formula, unescape_formulas
from nbayes.readers.stream_reader import read_stream
from nbayes.schema.definition import Schema

MODEL_SCHEMA = Schema(text=("text",), classes=("billing", "sign in", "1"))
TEXTS = [
    "Balance on my invoice is wrong",
    "Total garbage",
    "Why was a fee added to my invoice total",
    "3 rows",
]
FORMULAS = ["+ve", "'+ve", "''-ve", "'tis", "'", "+1", "'+1", " =A1", "\t@x", "a\\tb", 'a, "b"', "c\\"]


@pytest.mark.parametrize("text", [*TEXTS, "(3 rows)", "-----", "text"])
@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize(("header", "template"), [("text", "{}"), ("text,id", "{},"), ("text\tid", "{}\t1")])
def test_last_line_with_all_cells_is_a_row(read_input, write_file, text, gap, header, template):
    leading_lines = "".join(template.format(f"row {index}") + "9\n" for index in range(5))
    result = read_input(
        write_file("a.csv", f"{header}\n{leading_lines}{gap}{template.format(text)}\n"), model=MODEL_SCHEMA
    )
    assert (len(result.rows), result.rows[-1], result.rejected) == (6, ("", text), {})


@pytest.mark.parametrize("text", TEXTS)
def test_short_last_line_is_rejected_whatever_its_words(read_input, write_file, text):
    result = read_input(write_file("a.csv", f"text,id\none,1\ntwo,2\n{text}\n"), model=MODEL_SCHEMA)
    assert result.rejected == {4: "1 cells, where the header has 2"}


def test_quoted_punctuation_and_empty_single_cell_are_rows(read_input, write_file):
    assert read_input(write_file("a.csv", 'text\none\n""\n'), model=MODEL_SCHEMA).lines == [2, 3]
    result = read_input(write_file("a.csv", 'text,id\n",",\n"",""\n"""",\n'), model=MODEL_SCHEMA)
    assert result.rows == [("", ","), ("", '"')]


def test_row_with_a_column_name_does_not_replace_a_pandas_header(read_input, write_file):
    result = read_input(write_file("a.csv", ",text\n0,one\n1,text\n2,two\n"), model=MODEL_SCHEMA)
    assert [text for _, text in result.rows] == ["one", "text", "two"]


def test_ruler_check_handles_a_long_run_of_dashes():
    assert is_ruler(["-" * 1_000_000], ["a", "b"])
    assert not is_ruler(["-" * 1_000_000 + "x"], ["a", "b"])


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["refund\tplease"], None),
        (["404\terror"], None),
        (["billing\tagain", "no tab", "none here"], None),
        ([f"{word}\tplease" for word in ("refund", "help", "cancel")], None),
        (["billing\tplease"], ["please"]),
        (["sign in\ta", "1.0\tb", "NULL\tc", "new\td", "my own\te"], ["a", "b", "c", "d", "my own\te"]),
        (["T-17\tone", "T-18\ttwo"], ["one", "two"]),
    ],
)
def test_first_field_is_ignored_only_in_a_file_of_labels_or_ids(
    read_input, write_file, collect_batches, lines, expected
):
    content = "\n".join(lines) + "\n"
    from_file = read_input(write_file("a.txt", content), model=MODEL_SCHEMA)
    from_stream = collect_batches(
        read_stream(io.BytesIO(content.encode()), "stdin", Settings(), MODEL_SCHEMA)
    )
    assert from_file.rows == from_stream.rows == [("", text) for text in expected or lines]


@pytest.mark.parametrize(("first", "last"), [("billing", "refund"), ("refund", "billing")])
def test_every_split_makes_the_same_decision_about_first_fields(read_input, write_file, first, last):
    path = write_file("a.txt", f"{first}\tplease\n" * 200 + f"{last}\tplease\n" * 100)
    result = read_input(path, model=MODEL_SCHEMA, split_bytes=500)
    assert result.split_count > 3
    assert result.rows == read_input(path, model=MODEL_SCHEMA).rows
    assert {"\t" in text for _, text in result.rows} == {first == "refund"}


def test_unescape_formulas_inverts_escape_formula():
    assert unescape_formulas(StringArray.from_list(map(escape_formula, FORMULAS))).to_list() == FORMULAS
    assert unescape_formulas(StringArray.from_list(["+ve", ""])).to_list() == ["+ve", ""]


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize(
    ("columns", "is_output"),
    [("prediction probability note", True), ("given_label margin reasons", True), ("a b c", False)],
)
def test_only_output_files_are_unescaped(read_input, write_file, separator, columns, is_output):
    cells = FORMULAS if is_output else FORMULAS[:8]
    content = io.StringIO()
    writer = csv.writer(content, delimiter=separator)
    writer.writerow(["id", "text", "'@type" if is_output else "@type", *columns.split()])
    writer.writerows([escape_formula(cell), "word", escape_formula(cell), 1, 2, 3] for cell in cells)
    result = read_input(write_file("a.csv", content.getvalue()), model=MODEL_SCHEMA, keep="@type")
    assert (
        result.ids
        == result.kept_columns["@type"]
        == (cells if is_output else list(map(escape_formula, cells)))
    )
