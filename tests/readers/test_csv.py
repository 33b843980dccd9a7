"""Reading CSV: separators, quoting, invalid rows and splits."""

import csv
import io
import random

import pytest

from nbayes.errors import DataError
from nbayes.readers import file_reader
from nbayes.schema.definition import PLAIN_TEXT_SCHEMA

STANDARD_CSV = 'label,text\na,"one, two"\nb,three\n'
ROWS = [("a", "one, two"), ("b", "three")]


@pytest.mark.parametrize(
    "content",
    [
        STANDARD_CSV,
        "\ufeff" + STANDARD_CSV.replace("\n", "\r\n"),
        STANDARD_CSV.replace("\n", "\r"),
        STANDARD_CSV.replace("\n", "\r", 2),
        STANDARD_CSV.rstrip(),
        STANDARD_CSV + ",\n\n  \n",
        STANDARD_CSV.replace("\n", ",\n"),
        STANDARD_CSV.replace("label,text", " Label , TEXT"),
        STANDARD_CSV.replace("b,", "label,text\nb,"),
        "Export of May\n\n" + STANDARD_CSV,
        "Export of May,\n,\n" + STANDARD_CSV,
        "sep=;\nlabel;text\na;one, two\nb;three\n",
        'text|label\n"one, two"|a\nthree|b\n',
        'label\ttext\na\t"one, two"\nb\tthree\n',
        ',label,text\n0,a,"one, two"\n1,b,three\n',
    ],
)
@pytest.mark.parametrize("name", ["a.CSV", "a.txt"])
def test_csv_variants_yield_the_same_rows(read_input, write_file, content, name):
    result = read_input(write_file(name, content))
    assert (result.rows, result.rejected) == (ROWS, {})


def test_separator_detection_ignores_a_comma_in_a_column_name(read_input, write_file):
    assert read_input(write_file("a.csv", "label;price, net\na;1,5\nb;2\n")).rows == [("a", 1.5), ("b", 2)]


def test_rejected_rows_keep_their_index_and_line_number(read_input, write_file):
    content = b'label,text\na,"one\ntwo"\nb,x,y\nc\nd,caf\xe9\ne,"open\nf,fine\ng,"quoted"\nh,n\0l\n'
    result = read_input(write_file("a.csv", content), keep="record")
    assert result.lines == [2, 4, 5, 6, 7, 8, 9, 10]
    assert [label for label, _ in result.rows] == ["a", "", "", "", "", "f", "g", "h"]
    assert [reason.split()[1] for reason in result.rejected.values()] == [
        "cells,",
        "cells,",
        "valid",
        "quote",
    ]
    assert result.kept_columns["record"][:2] == ['a,"one\ntwo"', "b,x,y"]


def test_unclosed_quote_rejects_only_its_row(read_input, write_file):
    result = read_input(write_file("a.csv", 'label,text\na,"open\nb,fine\n'))
    assert (result.rows, list(result.rejected)) == ([("", ""), ("b", "fine")], [2])


@pytest.mark.parametrize("seed", range(12))
def test_reader_matches_python_csv_for_any_split_size(read_input, write_file, monkeypatch, seed):
    rng = random.Random(seed)
    fragments = ["a", "é", " ", ",", '"', "\n", "\r\n", "x,y\n", "long" * 20]
    rows = [(rng.choice("ab"), "".join(rng.choices(fragments, k=rng.randrange(9)))) for _ in range(300)]
    file = io.StringIO()
    csv.writer(file, quoting=seed % 2).writerows([("label", "text"), *rows, ("a", "the, end")])
    reader = csv.reader(io.StringIO(file.getvalue(), newline=""))
    lines = [reader.line_num + 1 for _ in reader][:-1]
    bom = "\ufeff" if seed % 3 == 0 else ""
    path = write_file("a.csv", bom + file.getvalue())
    monkeypatch.setattr(file_reader, "get_block_bytes", lambda layout: 64)
    for split_bytes in (1 << 30, 1000, 90):
        result = read_input(path, split_bytes=split_bytes)
        assert (result.rows[:-1], result.lines) == (rows, lines)
    assert result.split_count > 50


def test_split_inside_a_huge_cell_raises_an_error(read_input, write_file):
    path = write_file("a.csv", 'label,text\na,"' + "b,looks like a row\n" * 400_000 + '"\nc,last\n')
    assert [label for label, _ in read_input(path).rows] == ["a", "c"]
    with pytest.raises(DataError, match="quote"):
        read_input(path, split_bytes=3 << 20)


def test_single_column_may_contain_commas(read_input, write_file):
    result = read_input(write_file("a.csv", 'text\none, two\n"three\nfour"\n'), model=PLAIN_TEXT_SCHEMA)
    assert result.rows == [("", "one, two"), ("", "three\nfour")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("team,text\na,b\n", "no column 'label', only 'team', 'text'.*`label`"),
        ("label,text,label\na,b,c\n", "several columns are named 'label'"),
        (b"label,caf\xe9\na,b\n", "line 1 .*`encoding`"),
        ("label," + ",".join(f"column {index}" for index in range(10_000)) + "\n", "limit is 10,000"),
    ],
    ids=range(4),
)
def test_invalid_header_raises_an_error(read_input, write_file, content, message):
    with pytest.raises(DataError, match=rf"a\.csv: .*{message}"):
        read_input(write_file("a.csv", content))
