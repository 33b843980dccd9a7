"""Inferring column types at training, and matching column names at prediction."""

import random

import pytest

from nbayes.errors import DataError, SettingError
from nbayes.schema.definition import Schema
from nbayes.schema.numbers import NumberInterpretations

MODEL_SCHEMA = Schema("team", "ticket", ("body",), ("channel",), ("hours",))
WORDS = ["printer", "broken", "please", "refund", "login", "again", "today", "help"]


@pytest.fixture
def tickets(write_file):
    rng = random.Random(0)
    lines = ["number,ref,team,body,title,channel,zip,hours,stamp,assignee,notes"]
    for number in rng.sample(range(300), 300):
        team = rng.choice("abc")
        body = " ".join(rng.choices(WORDS, k=9))
        title = "".join(rng.choices("打印机坏了请退款", k=8))
        hours = "N/A" if number % 9 == 0 else round(rng.random() * 9, 2)
        cells = [number, f"T-{number * 7}", team, body, title, rng.choice(["web form", "mail"])]
        cells += [
            f"0{rng.randrange(5)}13",
            hours,
            1_700_000_000 + rng.randrange(10**7),
            f"{team}{number % 3}",
            "",
        ]
        lines.append(",".join(map(str, cells)))
    return write_file("tickets.csv", "\n".join(lines))


def test_column_types_are_inferred_and_logged(read_input, tickets, caplog):
    assert read_input(tickets, label="Team").columns_by_type == (
        "team",
        None,
        ("body", "title"),
        ("channel", "zip", "assignee"),
        ("hours", "stamp"),
    )
    assert "only identify rows: 'number', 'ref'" in caplog.text
    assert caplog.text.count("gives the label away") == 1
    assert '`ignore = "assignee"`' in caplog.text


def test_wide_table_amounts_are_parsed_in_column_groups(read_input, write_file, monkeypatch):
    calls = []
    parse = NumberInterpretations.parse
    monkeypatch.setattr(NumberInterpretations, "parse", lambda cells: calls.append(1) or parse(cells))
    names = [f"c{index}" for index in range(1200)]
    rows = [["label", *names]] + [[f"k{row % 2}", *[f"v{row % 3}", f"{row},50 €"] * 600] for row in range(30)]
    schema = read_input(write_file("wide.csv", "\n".join(map(";".join, rows)))).schema
    assert (schema.categorical, schema.numeric) == (tuple(names[::2]), tuple(names[1::2]))
    assert set(schema.decimal_separators) == {"comma"}
    assert len(calls) < 10  # A call takes a millisecond, however few its cells.


def test_settings_override_inferred_types(read_input, tickets):
    options = {"id": "ref", "ignore": ["assignee", "title"], "text": "channel", "latest_by": "stamp"}
    columns_by_type = read_input(
        tickets, label="team", numeric=["zip"], method="categorical", **options
    ).columns_by_type
    assert columns_by_type == ("team", "ref", ("channel",), ("body", "hours"), ("zip",))


def test_conflicting_or_unknown_column_settings_raise_errors(read_input, tickets):
    with pytest.raises(SettingError, match="both `text` and `ignore`"):
        read_input(tickets, label="team", text="body", ignore="body")
    with pytest.raises(DataError, match=r"no column 'bdy'.*`text`"):
        read_input(tickets, label="team", text="bdy")


@pytest.mark.parametrize("date_template", ["2030-01-0{}", "2030-01-0{}T08:00:00+01:00", "{}/1/2030 8:00 AM"])
def test_date_columns_are_excluded_unless_listed_in_features(read_input, write_file, date_template):
    path = write_file(
        "a.csv",
        "label,x,at\n"
        + "".join(f"{index % 2},p,{date_template.format(index % 3 + 1)}\n" for index in range(50)),
    )
    assert read_input(path).schema.categorical == ("x",)
    assert read_input(path, features=["x", "at"]).schema.categorical == ("x", "at")


def test_only_column_is_a_feature_even_if_unique(read_input, write_file):
    path = write_file("a.csv", "label,name\n" + "".join(f"{index % 2},name{index}\n" for index in range(50)))
    assert read_input(path).schema.text == ("name",)


def test_distinct_labels_raise_an_error_unless_they_repeat_later(read_input, write_file, tickets):
    with pytest.raises(DataError, match="'ref' are nearly all distinct"):
        read_input(tickets, label="ref")
    lines = "".join(f"class{index % 20_000}\t{'word ' * 15}\n" for index in range(40_000))
    assert len(read_input(write_file("a.tsv", lines)).rows) == 40_000


@pytest.mark.parametrize("cell", ['"1,2,3"', "$", "inf", "12 kg", "1 2"])
def test_invalid_number_rejects_its_row(read_input, write_file, cell):
    result = read_input(
        write_file(
            "a.csv", "label,x\n" + "".join(f"a,{index}.5\n" for index in range(30)) + f"b,{cell}\nb, NA\n"
        )
    )
    assert result.rows[-2:] == [("", None), ("b", None)]
    assert "in 'x' is not a number" in result.rejected[32]


def test_categories_are_nfc_normalized_and_similar_labels_warn(read_input, write_file, caplog):
    result = read_input(write_file("a.csv", "label,x\nham,café\nHam.,cafe\u0301\n"))
    assert result.rows == [("ham", "café"), ("Ham.", "café")]
    assert "'Ham.', 'ham' are different classes" in caplog.text


def test_schema_is_independent_of_file_order(read_input, write_file, caplog):
    paths = [
        write_file("a.csv", "label,x,y\na,1,p\n"),
        write_file("b.csv", "Y,extra,X,label\nq,0,2,b\n"),
        write_file("c.csv", ""),
    ]
    assert read_input(*paths).rows == read_input(*paths[::-1]).rows[::-1] == [("a", "p", 1), ("b", "q", 2)]
    assert "only some files have them: 'extra'" in caplog.text
    assert read_input(*paths, write_file("d.csv", "label,x\na,1\n")).rows[-1] == ("a", "", 1)


def test_prediction_matches_columns_by_name(read_input, write_file):
    path = write_file("a.tsv", "Hours\tother\tBody\tid\tchannel\n2\tx\thello\t007\t?\n")
    result = read_input(path, model=MODEL_SCHEMA, keep="other")
    assert (result.rows, result.ids, result.kept_columns) == (
        [("", "hello", "", 2)],
        ["007"],
        {"other": ["x"]},
    )
    assert read_input(path, model=MODEL_SCHEMA, labelled=True, label="other", id="body").ids == ["hello"]
    with pytest.raises(DataError, match=r"no column 'team'.*`label`"):
        read_input(path, model=MODEL_SCHEMA, labelled=True)


def test_absent_feature_is_missing_unless_it_is_most_of_the_evidence(read_input, write_file, caplog):
    with pytest.raises(DataError, match=r"b\.csv: it has no column 'body'.*most of the model's evidence"):
        read_input(write_file("b.csv", "channel,hours\nweb,2\n"), model=MODEL_SCHEMA)
    path = write_file("a.csv", "body,hours\nhello,2\n")
    assert read_input(path, model=MODEL_SCHEMA).rows == [("", "hello", "", 2)]
    assert "missing values there: 'channel'" in caplog.text
    assert read_input(path, model=MODEL_SCHEMA, ignore="Channel").rows == [("", "hello", "", 2)]
    with pytest.raises(SettingError, match="chanel"):
        read_input(path, model=MODEL_SCHEMA, ignore="chanel")
