"""Row selection and relabelling: time windows, keys, label overrides and renamed classes."""

import json
import logging
import os
import time
from datetime import UTC, datetime, timedelta

import pytest

import nbayes
from nbayes.errors import DataError, SettingError
from nbayes.native.strings import StringArray
from nbayes.readers.splits import InputFile
from nbayes.readers.timestamps import cast_to_timestamps, parse_path_dates
from tests.support import (
    drop_columns,
    export_counts,
    generate_documents,
    generate_tickets,
    predict_rows,
    write_csv,
    write_tsv,
)

FAST_SETTINGS = {"method": "multinomial"}
CORRECT_ROWS = generate_tickets(0, 600)
MISLABELLED_ROWS = [row | {"label": "c0"} for row in CORRECT_ROWS[:60]] + CORRECT_ROWS[60:]


def train_on_rows(tmp_path, name, rows, **settings):
    nbayes.train(write_csv(tmp_path / f"{name}.csv", rows), tmp_path / name, **FAST_SETTINGS | settings)
    return tmp_path / name


def set_age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


def test_window_days_excludes_old_files(tmp_path):
    for age in (0, 2, 9):
        set_age(write_tsv(tmp_path / "data" / f"{age}.tsv", generate_documents(age, 100 + age)), age)
    nbayes.train(tmp_path / "data", tmp_path / "m", method="multinomial", window_days=7)
    assert nbayes.inspect(tmp_path / "m")["rows"]["used"] == 202


def test_latest_by_uses_only_the_newest_row_of_each_key(tmp_path):
    def write_export(name, rows):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(
            "ticket,label,text\n" + "".join(f"T{key},{label},{text}\n" for key, (label, text) in rows)
        )

    daily_rows = [list(enumerate(generate_documents(day, 300), 200 * day)) for day in range(4)]
    daily_rows[3] += daily_rows[3][:7]
    for day, rows in enumerate(daily_rows):
        write_export(f"data/{day}.csv", rows)
        if day == 3:
            (tmp_path / "data" / "1.csv").unlink()  # which brings back the rows that it had replaced
        nbayes.train(tmp_path / "data", tmp_path / "m", method="multinomial", latest_by="ticket")
    write_export("latest.csv", dict(daily_rows[0] + daily_rows[2] + daily_rows[3]).items())
    nbayes.train(tmp_path / "latest.csv", tmp_path / "fresh", method="multinomial", ignore="ticket")
    assert export_counts(tmp_path / "m") == export_counts(tmp_path / "fresh")
    assert nbayes.inspect(tmp_path / "m")["rows"]["superseded"] == 107


def test_window_days_prefers_row_time_then_path_date_to_file_time(tmp_path):
    def format_date(age):
        return (datetime.now(UTC) - timedelta(age)).date().isoformat()

    set_age(
        write_csv(
            tmp_path / f"data/{format_date(1)}.csv",
            [row | {"created": format_date(30)} for row in CORRECT_ROWS[:100]],
        ),
        30,
    )
    write_csv(
        tmp_path / f"data/{format_date(30)}.csv",
        [row | {"created": f"{format_date(1)}T08:00Z"} for row in CORRECT_ROWS[100:]],
    )
    for settings, expected_count in (({}, 100), ({"time": "created"}, 500)):
        model = tmp_path / str(expected_count)
        nbayes.train(tmp_path / "data", model, window_days=7, **FAST_SETTINGS | settings)
        assert nbayes.inspect(model)["rows"]["used"] == expected_count


def test_invalid_time_rejects_its_row(tmp_path):
    rows = [
        row | {"created": "soon" if index == 7 else "1900000000"} for index, row in enumerate(CORRECT_ROWS)
    ]
    model = train_on_rows(tmp_path, "m", rows, time="created")
    (line,) = next(model.glob("versions/*/rejected.jsonl")).read_text().splitlines()
    assert "its time is not" in json.loads(line)["reason"]
    assert nbayes.inspect(model)["rows"]["used"] == 599


@pytest.mark.parametrize(
    ("name", "date"),
    [
        *((name, "2030-01-31") for name in ("2030-01-31.csv", "x_20300131.csv", "20300131235959.csv")),
        *((name, "2030-01-31") for name in ("2030/01/31/a.csv", "year=2030/month=1/day=31/a.csv")),
        *((name, None) for name in ("part-00020301.csv", "2030-13-31.csv", "203001319.csv", "a.csv")),
    ],
)
def test_path_dates_are_parsed_below_the_common_directory(name, date):
    files = [InputFile(f"/backup-2020-02-02/{path}", path, path, 1, 0, "") for path in (name, "other.csv")]
    expected = {files[0].path: datetime.fromisoformat(f"{date}T00:00Z").timestamp()} if date else {}
    assert parse_path_dates(files) == expected


@pytest.mark.parametrize(
    "text", ["203001310800", "20300131080000", "1896076800", "1896076800000", "2030/01/31 08:00:00 UTC"]
)
def test_time_formats_give_the_same_timestamp(text):
    expected = datetime.fromisoformat("2030-01-31T08:00Z").timestamp()
    assert cast_to_timestamps(StringArray.from_list([text])).tolist() == [expected]


@pytest.mark.parametrize("dated_by", ["column", "path", "file"])
def test_touching_an_old_file_never_undoes_newer_rows(tmp_path, dated_by):
    data = tmp_path / "data"
    model = tmp_path / "m"
    settings = FAST_SETTINGS | {"latest_by": "id", "ignore": "created"}
    names = ("z-2030-01-01.csv", "a-2030-01-02.csv") if dated_by == "path" else ("z.csv", "a.csv")
    settings |= {"time": "created"} if dated_by == "column" else {}
    old_file = write_csv(data / names[0], [row | {"created": "2030-01-01"} for row in MISLABELLED_ROWS])
    set_age(old_file, 2)
    set_age(write_csv(data / names[1], [row | {"created": "2030-01-02"} for row in CORRECT_ROWS[:60]]), 1)
    nbayes.train(data, model, **settings)
    old_file.touch()
    if dated_by == "file":
        with pytest.raises(
            nbayes.Refused, match=r"times alone would bring back 60 superseded rows of .*z\.csv"
        ):
            nbayes.train(data, model, **settings)
    else:
        nbayes.train(data, model, **settings)
    assert export_counts(model) == export_counts(train_on_rows(tmp_path, "fresh", CORRECT_ROWS))


@pytest.mark.parametrize("settings", [{}, {"latest_by": "id"}])
@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_label_overrides_apply_while_their_file_exists(tmp_path, settings, extension):
    data = tmp_path / "data"
    model = tmp_path / "m"
    overrides = drop_columns(CORRECT_ROWS[:60], "body", "channel")
    set_age(write_csv(data / "rows.csv", MISLABELLED_ROWS), 1)
    nbayes.train(data, model, **FAST_SETTINGS | settings)
    original_counts = export_counts(model)
    file = write_csv(data / f"fixes.{extension}", overrides)
    if extension == "jsonl":
        file.write_text("".join(f"{json.dumps(row)}\n" for row in overrides))
    nbayes.train(data, model, **FAST_SETTINGS | settings)
    assert export_counts(model) == export_counts(train_on_rows(tmp_path, "fresh", CORRECT_ROWS))
    assert nbayes.inspect(model)["rows"]["corrections"] == 60
    assert nbayes.evaluate(data, model, **settings) == nbayes.evaluate(
        tmp_path / "fresh.csv", tmp_path / "fresh"
    ) | {"version": 2}
    with pytest.raises(DataError, match="only keys and labels"):
        nbayes.train(file, tmp_path / "other")
    other_file = write_csv(data / "other.csv", [{"ticket": "T0-1", "label": "c1"}])
    with pytest.raises(DataError, match=r"other\.csv.*name their key with `id`"):
        nbayes.train(data, model, **FAST_SETTINGS | settings)
    other_file.unlink()
    file.unlink()
    nbayes.train(data, model, gate=False, **FAST_SETTINGS | settings)
    assert export_counts(model) == original_counts


@pytest.mark.parametrize("method", ["auto", "gaussian"])
def test_rename_reuses_cached_counts_and_equals_relabelled_data(tmp_path, caplog, method):
    caplog.set_level(logging.INFO, "nbayes")
    rows = [row | {"size": len(row["body"]) / 7} for row in CORRECT_ROWS]
    names = {"c0": "zed", "c3": "c1"}
    rows = drop_columns(rows, "body", "channel") if method == "gaussian" else rows
    model = train_on_rows(tmp_path, "m", rows, method=method, gate=False)
    nbayes.train(tmp_path / "m.csv", model, method=method, rename=names, gate=False)
    assert "Counting 0 of 1 files" in caplog.text
    relabelled = [row | {"label": names.get(row["label"], row["label"])} for row in rows]
    fresh = train_on_rows(tmp_path, "fresh", relabelled, method=method, gate=False)
    assert export_counts(model) == export_counts(fresh)
    assert predict_rows(tmp_path / "m.csv", model, top=4) == predict_rows(tmp_path / "m.csv", fresh, top=4)
    classes = nbayes.evaluate(tmp_path / "m.csv", model)["classes"]
    assert [metrics["label"] for metrics in classes] == ["c1", "c2", "c4", "zed"]


@pytest.mark.parametrize("rename", [["a"], ["a="], {"a": "b", "b": "a"}])
def test_invalid_rename_is_rejected(tmp_path, rename):
    with pytest.raises(SettingError, match="rename"):
        train_on_rows(tmp_path, "m", CORRECT_ROWS, rename=rename)


def test_column_types_persist_until_a_setting_changes_them(tmp_path):
    def train_next_day(day, get_value, **settings):
        write_csv(
            tmp_path / f"data/{day}.csv", [row | {"created": get_value(row)} for row in generate_tickets(day)]
        )
        nbayes.train(tmp_path / "data", tmp_path / "m", **settings)
        schema = nbayes.inspect(tmp_path / "m")["columns"]
        return [*schema["text"], *schema["categorical"]]

    assert train_next_day(0, lambda row: row["id"]) == ["body", "channel"]  # it differs in every row
    assert train_next_day(1, lambda row: "Tuesday") == ["body", "channel"]
    assert train_next_day(2, lambda row: "Friday", features=["body", "created"]) == ["body", "created"]
    assert train_next_day(3, lambda row: "Monday") == ["body", "created"]


def test_unmatched_label_overrides_are_reported(tmp_path, caplog):
    write_csv(tmp_path / "data/rows.csv", CORRECT_ROWS)
    write_csv(
        tmp_path / "data/fixes.csv",
        drop_columns(CORRECT_ROWS[:2] + generate_tickets(1, 3), "body", "channel"),
    )
    nbayes.train(tmp_path / "data", tmp_path / "m", **FAST_SETTINGS)
    assert "fixes.csv has only keys and labels, and 3 of them correct nothing" in caplog.text


@pytest.mark.parametrize("name", ["again-2030-01-02.csv", "fixes-2030-01-01.csv"])
def test_newer_file_or_label_override_wins_on_the_same_day(tmp_path, name):
    time_cell = {"created": "2030-01-01T08:00"}
    newer_rows = (
        [row | time_cell for row in CORRECT_ROWS[:60]]
        if "again" in name
        else drop_columns(CORRECT_ROWS[:60], "body", "channel")
    )
    write_csv(tmp_path / "data" / name, newer_rows)
    write_csv(tmp_path / "data/tickets-2030-01-01.csv", [row | time_cell for row in MISLABELLED_ROWS])
    nbayes.train(tmp_path / "data", tmp_path / "m", latest_by="id", time="created", **FAST_SETTINGS)
    assert export_counts(tmp_path / "m") == export_counts(train_on_rows(tmp_path, "fresh", CORRECT_ROWS))
