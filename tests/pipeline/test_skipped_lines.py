"""Every line that is not blank is used, rejected or listed as skipped."""

import logging
from pathlib import Path

import openpyxl
import pytest

import nbayes
from nbayes.errors import DataError
from tests.support import read_jsonl, run_cli

ROWS = [("fruit", "apple pear", 2), ("tools", "saw drill", 3)] * 10
BODY = "".join(f"{label},{text},{hours}\n" for label, text, hours in ROWS)
HEADER = "label,text,hours\n"
REPORT = f"Tickets\n{HEADER}---,---,---\n{BODY}{HEADER}{BODY}\nInternal\nPage 1\n"
SKIPPED_LINES = [1, 3, 24, 46, 47]


def write_file(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(content)
    return path


def list_skipped_lines(path):
    return [entry["line"] for entry in read_jsonl(Path(path)) if entry.get("skipped") and entry["reason"]]


def train_model(path, **settings):
    nbayes.train(path, path.parent / "model", method="multinomial", gate=False, **settings)
    return nbayes.inspect(path.parent / "model")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = write_file(tmp_path_factory.mktemp("rows") / "a.csv", HEADER + BODY)
    train_model(path, ignore="hours")
    return path.parent / "model"


@pytest.fixture(params=["whole", "split"])
def split_size(request, monkeypatch):
    if request.param == "split":
        monkeypatch.setattr("nbayes.runners.local.LocalRunner.get_split_bytes", lambda *_: 250)


@pytest.mark.usefixtures("split_size")
def test_training_lists_skipped_lines_without_rejecting_them(tmp_path, caplog):
    caplog.set_level(logging.INFO, "nbayes")
    rows = train_model(write_file(tmp_path / "a.csv", REPORT), max_rejected=0)["rows"]
    assert (rows["used"], rows["rejected"], rows["unlabelled"], rows["skipped"]) == (40, 0, 0, 5)
    assert list_skipped_lines(*tmp_path.glob("model/versions/*/rejected.jsonl")) == SKIPPED_LINES
    assert "skipped 5 lines that are not rows" in caplog.text


@pytest.mark.usefixtures("split_size")
def test_prediction_lists_skipped_lines_without_rejecting_them(tmp_path, model):
    output = tmp_path / "out.jsonl"
    result = nbayes.predict(write_file(tmp_path / "a.csv", REPORT), model, output, max_rejected=0)
    assert (result["rows"], result["rejected"], result["skipped"], len(read_jsonl(output))) == (40, 0, 5, 40)
    assert list_skipped_lines(f"{output}.rejected.jsonl") == SKIPPED_LINES


def test_stdin_lists_skipped_lines(model):
    result = run_cli("predict", "--model", model, input=f"{HEADER}{BODY}{HEADER}")
    assert len(result.stdout.splitlines()) == 20
    assert "stdin, line 22: skipped, a repeat of the header" in result.stderr


def test_inbox_lists_each_skipped_line_once(tmp_path):
    write_file(tmp_path / "a.csv", HEADER + BODY)
    settings = 'data = "a.csv"\nmodel = "model"\npredict = "inbox"\noutput = "out/"\nmethod = "multinomial"\n'
    config = write_file(tmp_path / "config.toml", settings)
    content = f"Tickets\n{HEADER}{BODY}"
    for appended in ("", f"{HEADER},Balance on my invoice is wrong,\n"):
        write_file(tmp_path / "inbox/new.csv", content + appended)
        run_cli("run", config)
    rejection_paths = sorted(tmp_path.glob("out/*.rejected.jsonl"))
    assert list(map(list_skipped_lines, rejection_paths)) == [[1], [23]]
    assert [len(read_jsonl(Path(str(path).removesuffix(".rejected.jsonl")))) for path in rejection_paths] == [
        20,
        1,
    ]


def test_totals_are_recognized_by_their_sums_and_not_by_their_labels(tmp_path):
    content = f"{HEADER}{BODY}Yhteensä,,50\n{BODY}Total loss,,7\nOsa,,57\nKaikki,,107\n"
    summary = train_model(write_file(tmp_path / "a.csv", content))
    assert summary["documents"] == {"Total loss": 1, "fruit": 20, "tools": 20}
    assert (summary["rows"]["unlabelled"], summary["rows"]["skipped"]) == (0, 3)
    result = nbayes.predict(tmp_path / "a.csv", tmp_path / "model", tmp_path / "out.jsonl")
    assert result["rows"] == 44


@pytest.mark.parametrize("columns", ["label,text,hours", "label,hours"])
def test_totals_are_skipped_in_a_file_of_several_blocks(tmp_path, columns):
    empty_text_cell = "," if "text" in columns else ""
    body = BODY if empty_text_cell else "fruit,2\ntools,3\n" * 10
    content = f"{columns}\n{body * 10_000}Grand Total,{empty_text_cell}500000\n"
    summary = train_model(write_file(tmp_path / "a.csv", content))
    assert (summary["documents"], summary["rows"]["skipped"]) == ({"fruit": 100_000, "tools": 100_000}, 1)


def test_workbook_title_total_and_caption_are_listed(tmp_path):
    book = openpyxl.Workbook()
    rows = [(*row, "2024-01-01") for row in ROWS]
    for row in (["Tickets"], ["label", "text", "hours", "day"], *rows, ["All", None, 50], [], ["Internal"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    summary = train_model(tmp_path / "a.xlsx", time="day", max_rejected=0)
    assert (summary["documents"], summary["rows"]["unlabelled"]) == ({"fruit": 10, "tools": 10}, 0)
    assert list_skipped_lines(*tmp_path.glob("model/versions/*/rejected.jsonl")) == [1, 23, 25]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"time": "day", "window_days": 7}, "window.days.*7.* excludes 3 of 3 rows"),
        ({"latest_by": "ticket"}, "2 of 3 rows are superseded"),
    ],
)
def test_error_names_the_setting_that_excluded_every_row(tmp_path, model, settings, expected):
    rows = "fruit,apple pie,1,2020-01-01\ntools,old saw,1,2020-01-02\n,new drill,1,2020-01-03\n"
    path = write_file(tmp_path / "a.csv", f"label,text,ticket,day\n{rows}")
    with pytest.raises(DataError, match=expected):
        train_model(path, **settings)
    with pytest.raises(DataError, match=expected):
        nbayes.evaluate(path, model, **settings)
