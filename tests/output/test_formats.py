"""The output formats of predictions."""

import csv
import json
import random

import pytest
from pyarrow import parquet

import nbayes
from nbayes.errors import SettingError
from tests.support import generate_documents, predict_rows, read_jsonl, write_tsv

LABELS = ["=cmd()", "-1", 'say "hi", you', "007", "@home"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats")
    rows = [(LABELS[int(label[1:])], text) for label, text in generate_documents(0, 300)]
    nbayes.train(write_tsv(directory / "data.tsv", rows), directory / "m", method="multinomial", shards=2)
    return directory


@pytest.fixture(autouse=True)
def small_splits(monkeypatch):
    monkeypatch.setattr("nbayes.runners.local.MIN_SPLIT_BYTES", 1000)


def test_parquet_matches_jsonl(directory):
    settings = {"top": 2, "explain": True, "keep": "text", "threads": 3}
    nbayes.predict(directory / "data.tsv", directory / "m", directory / "out.parquet", **settings)
    expected = predict_rows(directory / "data.tsv", directory / "m", **settings)
    assert parquet.read_table(directory / "out.parquet").to_pylist() == [
        {"note": None} | row for row in expected
    ]
    assert {row["prediction"] for row in expected} == set(LABELS)


@pytest.mark.parametrize(("extension", "separator"), [("csv", ","), ("TSV", "\t")])
def test_delimited_output_escapes_formulas(directory, extension, separator):
    nbayes.predict(directory / "data.tsv", directory / "m", directory / f"out.{extension}", threads=3)
    with (directory / f"out.{extension}").open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter=separator))
    expected = predict_rows(directory / "data.tsv", directory / "m")
    escaped = {"=cmd()": "'=cmd()", "@home": "'@home"}
    assert [(row["id"], row["prediction"], float(row["probability"])) for row in rows] == [
        (row["id"], escaped.get(row["prediction"], row["prediction"]), row["probability"]) for row in expected
    ]


def test_arbitrary_text_round_trips_in_every_format(directory):
    rng = random.Random(0)
    characters = 'aé中😀 ,"\\\t\r\n\0\x1f\x7f\u2028\u3000=-'
    cells = ["".join(rng.choices(characters, k=rng.randrange(6))) for _ in range(400)]
    data = directory / "odd.jsonl"
    column_name = 'a "b",\nc'
    data.write_text(
        "".join(json.dumps({"id": cell, "text": "w1", column_name: cell}) + "\n" for cell in cells)
    )
    for extension in ("jsonl", "parquet", "csv"):
        nbayes.predict(data, directory / "m", directory / f"out.{extension}", keep=column_name)

    rows = read_jsonl(directory / "out.jsonl")
    assert [row[column_name] for row in rows] == cells
    assert [row["id"] for row in rows] == [cell or f"{data}:{line}" for line, cell in enumerate(cells, 1)]
    assert parquet.read_table(directory / "out.parquet").to_pylist() == [{"note": None} | row for row in rows]
    with (directory / "out.csv").open(newline="", encoding="utf-8") as file:
        escaped = [row[column_name] for row in csv.DictReader(file)]
    is_formula = [cell.lstrip().startswith(("=", "-")) or cell.startswith(("\t", "\r")) for cell in cells]
    assert escaped == [
        f"'{cell}" if formula else cell for formula, cell in zip(is_formula, cells, strict=True)
    ]


def test_directory_output_has_ordered_parts(directory):
    for thread_count in (4, 3):  # The second run replaces the first.
        nbayes.predict(directory / "data.tsv", directory / "m", directory / "parts", threads=thread_count)
    success, *parts = sorted((directory / "parts").iterdir())
    assert success.name == "_SUCCESS"
    assert len(parts) == 3
    assert [row for part in parts for row in read_jsonl(part)] == predict_rows(
        directory / "data.tsv", directory / "m"
    )


def test_unknown_extension_raises(directory):
    with pytest.raises(SettingError, match=r"\.jsonl, \.csv"):
        nbayes.predict(directory / "data.tsv", directory / "m", directory / "out.xls")


def test_abstention_matches_evaluated_coverage(directory):
    test_data = write_tsv(directory / "hard.tsv", generate_documents(1, 200, signal=0.1))
    rows = predict_rows(test_data, directory / "m", min_probability=0.9)
    assert all((row["prediction"] is None) == (row["probability"] < 0.9) for row in rows)
    top_labels = [row["prediction"] for row in predict_rows(test_data, directory / "m")]
    assert [
        row["best_guess"] for row in predict_rows(test_data, directory / "m", min_probability=0.9, top=3)
    ] == top_labels
    coverage = {
        point["min_probability"]: point["coverage"]
        for point in nbayes.evaluate(test_data, directory / "m")["coverage"]
    }
    assert 0 < coverage[0.9] == sum(row["prediction"] is not None for row in rows) / 200 < 1
