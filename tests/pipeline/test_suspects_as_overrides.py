"""A list of suspects, put among the training data, corrects exactly the rows that it lists."""

import csv
import shutil
from collections import Counter

import pytest

import nbayes
from nbayes.errors import DataError
from tests.support import (
    drop_columns,
    generate_tickets,
    read_jsonl,
    run_config,
    write_config,
    write_csv,
    write_tsv,
)

MULTINOMIAL = {"method": "multinomial"}
CLASSES = ["+ve", "-ve", "'=é"]
MISLABELED_COUNT = 6


def create_rows(classes=CLASSES):
    """Return correctly labeled rows, and a copy whose first rows have the next class as their label."""
    correct_rows = []
    noisy_rows = []
    for index, row in enumerate(generate_tickets(0, 120, classes=3, words=30, terms=30, signal=0.9)):
        class_index = int(row["label"][1:])
        keys = {"id": f"={index}", "Ticket": f"'-T{index}" if index % 2 else f"@T{index}"}
        correct_rows.append(row | keys | {"label": classes[class_index]})
        noisy_rows.append(row | keys | {"label": classes[(class_index + (index < MISLABELED_COUNT)) % 3]})
    return correct_rows, noisy_rows


def count_labels(rows, rename=None):
    return Counter((rename or {}).get(row["label"], row["label"]) for row in rows)


def feed_back_suspects(tmp_path, extension, **settings):
    """Train, list suspects with no settings, add the list to the data, retrain, and return class counts."""
    data = tmp_path / "data"
    model = tmp_path / "m"
    nbayes.train(data, model, **MULTINOMIAL | settings)
    result = nbayes.suspects(data, model, tmp_path / f"list.{extension}")
    assert result["suspects"] == MISLABELED_COUNT
    shutil.copy(result["output"], data)
    nbayes.train(data, model, **MULTINOMIAL | settings)
    return nbayes.inspect(model)["documents"]


@pytest.mark.parametrize("extension", ["csv", "tsv", "jsonl", "parquet"])
def test_round_trip_with_latest_by_and_rename(tmp_path, extension):
    correct_rows, noisy_rows = create_rows()
    superseded_rows = [row | {"id": f"old{row['id']}", "label": "+ve"} for row in correct_rows[:30]]
    write_csv(tmp_path / "data/2020-01-01.csv", superseded_rows)
    write_csv(tmp_path / "data/2020-01-02.csv", noisy_rows)
    rename = {"+ve": "+positive"}
    class_counts = feed_back_suspects(tmp_path, extension, latest_by="ticket", rename=rename)
    assert class_counts == count_labels(correct_rows, rename)


@pytest.mark.parametrize(
    "settings",
    [{"ignore": "Ticket"}, {"id": "Ticket", "ignore": "id"}, {"id": "Ticket", "latest_by": "id"}],
)
def test_round_trip_by_id(tmp_path, settings):
    correct_rows, noisy_rows = create_rows()
    write_csv(tmp_path / "data/2020-01-01.csv", noisy_rows)
    assert feed_back_suspects(tmp_path, "csv", **settings) == count_labels(correct_rows)


def test_round_trip_beside_headerless_files_in_another_encoding(tmp_path):
    correct_rows, noisy_rows = create_rows(["é", "è", "ê"])
    (tmp_path / "data").mkdir()
    with (tmp_path / "data/rows.csv").open("w", encoding="latin-1", newline="") as file:
        csv.writer(file).writerows((row["label"], row["body"], row["id"]) for row in noisy_rows)
    class_counts = feed_back_suspects(tmp_path, "csv", encoding="latin-1", columns="label,body,id")
    assert class_counts == count_labels(correct_rows)


def test_list_follows_the_versions_window(tmp_path):
    _, noisy_rows = create_rows()
    rows = [row | {"at": "2000-01-01" if index < 2 else "2099-01-01"} for index, row in enumerate(noisy_rows)]
    data = write_csv(tmp_path / "rows.csv", drop_columns(rows, "Ticket"))
    nbayes.train(data, tmp_path / "m", time="at", window_days=7, **MULTINOMIAL)
    nbayes.suspects(data, tmp_path / "m", tmp_path / "list.jsonl")
    assert {row["id"] for row in read_jsonl(tmp_path / "list.jsonl")} == {"=2", "=3", "=4", "=5"}


def test_list_excludes_rows_of_weight_zero(tmp_path):
    rows = [row | {"importance": int(index >= 2)} for index, row in enumerate(create_rows()[1])]
    data = write_csv(tmp_path / "rows.csv", drop_columns(rows, "Ticket"))
    nbayes.train(data, tmp_path / "m", weight="importance", **MULTINOMIAL)
    nbayes.suspects(data, tmp_path / "m", tmp_path / "list.jsonl")
    assert {row["id"] for row in read_jsonl(tmp_path / "list.jsonl")} == {"=2", "=3", "=4", "=5"}


@pytest.mark.parametrize("keep", [[], ["ticket"]])
def test_list_has_the_key_column_once(tmp_path, keep):
    data = write_csv(tmp_path / "rows.csv", create_rows()[1])
    nbayes.train(data, tmp_path / "m", latest_by="ticket", **MULTINOMIAL)
    nbayes.suspects(data, tmp_path / "m", tmp_path / "list.csv", keep=keep)
    assert (tmp_path / "list.csv").read_text().startswith("id,ticket,label,given_label,margin,reasons\n")


def test_list_without_the_latest_by_column_is_an_error(tmp_path):
    data = write_csv(tmp_path / "data/rows.csv", create_rows()[1]).parent
    nbayes.train(data, tmp_path / "m", ignore="Ticket", **MULTINOMIAL)
    shutil.copy(nbayes.suspects(data, tmp_path / "m", tmp_path / "list.csv")["output"], data)
    with pytest.raises(DataError, match=r"list\.csv: this list of suspects has no column 'Ticket'"):
        nbayes.train(data, tmp_path / "m", latest_by="Ticket", **MULTINOMIAL)


def test_rows_without_keys_cannot_be_fed_back(tmp_path, caplog):
    data = write_tsv(
        tmp_path / "data/rows.tsv", [(row["label"], row["body"]) for row in create_rows()[1]]
    ).parent
    nbayes.train(data, tmp_path / "m", **MULTINOMIAL)
    shutil.copy(nbayes.suspects(data, tmp_path / "m", tmp_path / "list.csv")["output"], data)
    assert "This list can't be fed back" in caplog.text
    with pytest.raises(DataError, match=r"list\.csv: .* no row has a key in column 'id'"):
        nbayes.train(data, tmp_path / "m", **MULTINOMIAL)


@pytest.mark.parametrize("has_keys", [True, False])
def test_report_warns_if_the_list_has_no_keys(tmp_path, has_keys):
    rows = drop_columns(create_rows()[1], "Ticket", *([] if has_keys else ["id"]))
    write_csv(tmp_path / "data/rows.csv", rows)
    run_config(write_config(tmp_path, data="data", suspects="list.csv"), "retrain")
    assert ("can't be fed back" in nbayes.report(tmp_path / "m")) != has_keys


def test_listed_rows_with_empty_keys_are_counted(tmp_path, caplog):
    rows = drop_columns(create_rows()[1], "Ticket")
    rows[0]["id"] = ""
    data = write_csv(tmp_path / "rows.csv", rows)
    nbayes.train(data, tmp_path / "m", **MULTINOMIAL)
    nbayes.suspects(data, tmp_path / "m", tmp_path / "list.csv")
    assert "1 of the listed rows can't be fed back" in caplog.text


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_empty_list_changes_nothing(tmp_path, extension):
    correct_rows, _ = create_rows()
    data = write_csv(tmp_path / "data/rows.csv", correct_rows).parent
    nbayes.train(data, tmp_path / "m", latest_by="Ticket", **MULTINOMIAL)
    result = nbayes.suspects(data, tmp_path / "m", tmp_path / f"list.{extension}")
    assert result["suspects"] == 0
    shutil.copy(result["output"], data)
    nbayes.train(data, tmp_path / "m", latest_by="Ticket", **MULTINOMIAL)
    assert nbayes.inspect(tmp_path / "m")["documents"] == count_labels(correct_rows)
