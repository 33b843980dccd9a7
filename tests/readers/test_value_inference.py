"""Amounts, dates, and columns that look like identifiers."""

import random

import pytest

import nbayes
from tests.support import export_counts, write_csv


def read_column(read_input, write_file, cells, separator="\t", **options):
    lines = "".join(f'a{separator}"{cell}"\n' for cell in cells)
    return read_input(write_file("a.csv", f"label{separator}x\n{lines}"), **options)


@pytest.mark.parametrize(
    ("expected", "cells"),
    [
        (1234.5, ["$1,234.5", "1234,5 €", "1\xa0234,50", "1’234.5", "123450%", "+1.234,50", "USD 1234.5"]),
        (1234.5, ["R$ 1.234,5", "1 234,5 zł", "1,2345E+3"]),
        (
            -1234.5,
            [
                "−1234.5",
                "(1,234.50)",
                "$(1,234.5)",
                "-£1234.5",
                "1.234,5-",
                "1234.5 Dr",
                "1.234,50 S",
                "▲1,234.5円",
                "'-1234.5",
                "1234.5- EUR",
            ],
        ),
        (1234567, ["1,234,567", "₹12,34,567", "1.234.567", "CHF 1'234'567.–"]),
        (None, ["#DIV/0!", "#WERT!", "#N/A", "####", "NULL", "-"]),
    ],
)
def test_unambiguous_amount_is_parsed(read_input, write_file, expected, cells):
    result = read_column(read_input, write_file, cells, numeric="x")
    assert ([parsed for _, parsed in result.rows], result.rejected) == ([expected] * len(cells), {})


@pytest.mark.parametrize(
    ("cells", "separator", "expected_first"),
    [
        (["1.250", "2,5"], "\t", 1250),
        (["1,250", "2,5"], "\t", 1.25),
        (["1,250", "2.5"], ";", 1250),
        (["1,250", "30", "999"], ",", 1250),
        (["$1,250"], ",", 1250),
        (["1,250"], ";", 1.25),
        (["1.250", "30"], ";", 1250),
        (["1.250", "30"], ",", 1.25),
        (["1,250"], ",", None),
    ],
)
def test_decimal_separator_is_inferred_for_the_whole_column(
    read_input, write_file, cells, separator, expected_first
):
    result = read_column(read_input, write_file, cells, separator)
    assert result.rows[0][1] == expected_first
    if expected_first is None:
        assert "`decimal`" in result.rejected[2]
        assert read_column(read_input, write_file, cells, separator, decimal="comma").rows[0][1] == 1.25


def test_model_separator_applies_unless_the_file_uses_the_other(read_input, write_file):
    schema = read_input(write_file("a.csv", "label;x;y\na;1.250;2,5\n")).schema
    for cells, expected_first in ((["3.125"], 3125), (["3.125", "2.5", "0.75"], 3.125)):
        assert (
            read_column(read_input, write_file, cells, model=schema, ignore="y").rows[0][1] == expected_first
        )


@pytest.mark.parametrize(
    "date_template",
    [
        "0{}/Mar/24 9:15 AM",
        "March {}, 2030",
        "{}. März 2030",
        "2030年3月{}日",
        "2030030{}",
        "0{}.03.30",
        "{}/3/30",
    ],
)
def test_date_column_is_excluded_in_common_formats(read_input, tmp_path, date_template):
    rows = [{"label": index % 2, "x": "p", "day": date_template.format(index % 9 + 1)} for index in range(50)]
    assert read_input(write_csv(tmp_path / "a.csv", rows)).schema.features == ("x",)


@pytest.mark.parametrize("cell", ["{} #{}", "https://example.com/{}/{}", "{1}@{0}.example", "{}{}"])
@pytest.mark.parametrize("is_predictive", [True, False])
def test_identifier_is_text_only_if_it_predicts_the_label(read_input, tmp_path, cell, is_predictive):
    rng = random.Random(0)
    names = ["mart", "fuel", "barn"]
    rows = [
        {
            "label": index % 3,
            "x": "p",
            "payee": cell.format(
                names[index % 3] if is_predictive else rng.choice(names), rng.randrange(10**6)
            ),
        }
        for index in range(150)
    ]
    assert read_input(write_csv(tmp_path / "a.csv", rows)).schema.text == (
        ("payee",) if is_predictive else ()
    )


def test_case_variants_are_merged_by_auto_and_warned_about_otherwise(tmp_path, caplog):
    rows = [
        {"label": "ab"[index % 2], "via": ["PHONE", "mail", "phone", "Mail", "ｐｈｏｎｅ", "mail"][index % 6]}
        for index in range(12)
    ]
    data = write_csv(tmp_path / "a.csv", rows)
    nbayes.train(data, tmp_path / "auto")
    assert nbayes.inspect(tmp_path / "auto")["terms"] == 2
    assert nbayes.inspect(tmp_path / "auto")["expected_accuracy"] is None  # It would rest on five rows.
    nbayes.train(data, tmp_path / "textbook", method="categorical")
    assert "via\tPHONE" in export_counts(tmp_path / "textbook")["terms.txt"]
    assert "'Mail', 'mail' are different categories" in caplog.text


def test_credit_marker_is_negative_only_without_debit_markers(read_input, write_file):
    assert read_column(read_input, write_file, ["45.10", "5.00 CR"]).rows == [("a", 45.1), ("a", -5)]
    assert read_column(read_input, write_file, ["45.10 DR", "5.00 CR", "$ -"], numeric="x").rows == [
        ("a", -45.1),
        ("a", 5),
        ("a", 0),
    ]


@pytest.mark.parametrize(("first_code", "column_type"), [(10_001, "categorical"), (20, "numeric")])
def test_integer_codes_are_categorical_if_bins_predict_worse(read_input, tmp_path, first_code, column_type):
    rows = [
        {"label": index % 9 % 3 if first_code > 100 else index % 9 // 5, "x": first_code + index % 9}
        for index in range(180)
    ]
    assert getattr(read_input(write_csv(tmp_path / "a.csv", rows)).schema, column_type) == ("x",)


@pytest.mark.parametrize("method", ["auto", "categorical"])
def test_expected_accuracy_accounts_for_recurring_rows(tmp_path, method):
    payees = random.Random(0).choices(range(60), k=2000)
    data = write_csv(
        tmp_path / "a.csv",
        [{"label": index % 3, "payee": chr(ord("a") + index % 20) + "abc"[index // 20]} for index in payees],
    )
    nbayes.train(data, tmp_path / "m", method=method, target_precision=0.9)
    result = nbayes.evaluate(write_csv(tmp_path / "b.csv", [{"label": 0, "payee": "aa"}]), tmp_path / "m")
    assert (nbayes.inspect(tmp_path / "m")["expected_accuracy"], result["answered"]["coverage"]) == (1, 1)
