"""Files, standard input and `nbayes.load` give the same predictions."""

import json
import random

import pytest

import nbayes
from nbayes.output.formatter import MIN_ROWS_FOR_BLANK_WARNING
from tests.support import generate_documents, predict_rows, run_cli, write_csv


def generate_rows(seed, row_count):
    rng = random.Random(seed)
    return [
        {"text": text, "colour": rng.choice([label, "red"]), "size": f"{rng.gauss(int(label[1]), 2):.2f}"}
        | {"label": label}
        for label, text in generate_documents(seed, row_count, signal=0.1)
    ]


@pytest.mark.parametrize("row_count", [MIN_ROWS_FOR_BLANK_WARNING - 1, MIN_ROWS_FOR_BLANK_WARNING])
def test_entry_points_agree_with_a_blank_column_and_a_rejected_row(tmp_path, caplog, row_count):
    nbayes.train(write_csv(tmp_path / "data.csv", generate_rows(0, 400)), model := tmp_path / "m", shards=2)
    rows = [{"text": row["text"], "colour": "", "size": row["size"]} for row in generate_rows(1, row_count)]
    rows[7]["size"] = "neither"
    new_data = write_csv(tmp_path / "new.csv", rows)
    options = {"top": 3, "min_probability": 0.7, "explain": True}

    def pop_warnings():
        messages = [message for message in caplog.messages if "Blank in all" in message]
        caplog.clear()
        return messages

    from_file = predict_rows(new_data, model, max_rejected=0.1, **options)
    file_warnings = pop_warnings()
    loaded = nbayes.load(model).predict(rows, **options)
    load_warnings = pop_warnings()
    flags = ["--top", 3, "--min-probability", 0.7, "--explain", "--max-rejected", 0.1, "--format", "csv"]
    process = run_cli("predict", "--model", model, *flags, input=new_data.read_text())
    assert process.returncode == 0, process.stderr
    piped = [json.loads(line) for line in process.stdout.splitlines()]

    assert [row.pop("id") for row in from_file] == [f"{new_data}:{line + 2}" for line in range(row_count)]
    assert [row.pop("id") for row in piped] == [f"stdin:{line + 2}" for line in range(row_count)]
    assert from_file == piped
    assert [{"note": None} | row for row in piped] == loaded  # JSON Lines leaves out an empty note.
    assert loaded[7]["note"].startswith("rejected: ")
    assert {row["note"] for row in loaded} == {None, "below the minimum probability", loaded[7]["note"]}
    assert file_warnings == load_warnings
    assert (
        len(file_warnings)
        == process.stderr.count("Blank in all")
        == (row_count >= MIN_ROWS_FOR_BLANK_WARNING)
    )
    assert all("colour" in warning and warning in process.stderr for warning in file_warnings)

    rows_without_column = [{"text": row["text"], "size": row["size"]} for row in rows]
    assert nbayes.load(model).predict(rows_without_column, ignore="colour", **options) == loaded
