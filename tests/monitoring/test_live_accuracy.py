"""Accuracy on new rows: the exclusion of training rows, prequential (live) accuracy, and drift."""

import json

import pytest

import nbayes
from tests.support import (
    drop_columns,
    generate_documents,
    generate_tickets,
    run_cli,
    shuffle_labels,
    write_config,
    write_csv,
    write_tsv,
)

TRAINING_ROWS = generate_documents(0, 1500, signal=0.15)
NEW_ROWS = generate_documents(1, 500, signal=0.15)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("live")
    nbayes.train(write_tsv(directory / "old.tsv", TRAINING_ROWS), directory / "m")
    return directory / "m"


def test_evaluate_excludes_training_rows(tmp_path, model, caplog):
    unseen = nbayes.evaluate(write_tsv(tmp_path / "new.tsv", NEW_ROWS), model)
    mixed = nbayes.evaluate(write_tsv(tmp_path / "mixed.tsv", TRAINING_ROWS[:700] + NEW_ROWS), model)
    assert (unseen["trained_on"], mixed["trained_on"], mixed["is_test"]) == (0, 700, True)
    assert mixed["accuracy"] == pytest.approx(unseen["accuracy"], abs=0.005)
    assert "trained on 700 of these 1,200 rows" in caplog.text
    process = run_cli("evaluate", model.parent / "old.tsv", "--model", model)
    assert process.stdout.startswith("Fit to its own rows (not a test)")


def test_training_evaluates_current_version_on_new_rows(tmp_path):
    data = tmp_path / "data"
    model = tmp_path / "m"
    nbayes.train(write_tsv(data / "0.tsv", TRAINING_ROWS).parent, model)
    expected = nbayes.evaluate(write_tsv(data / "1.tsv", NEW_ROWS), model)
    nbayes.train(data, model)
    live = nbayes.inspect(model)["live"]
    assert (live["version"], live["metrics"]["classes"]) == (1, drop_columns(expected["classes"], "curve"))
    assert [version["live_accuracy"] for version in nbayes.list_versions(model)] == [
        None,
        expected["accuracy"],
    ]
    for output in (
        run_cli("versions", "--model", model).stdout,
        run_cli("inspect", "--model", model).stdout,
        nbayes.report(model),
    ):
        assert "live accuracy" in output.lower()
        assert f"{expected['accuracy']:.1%}" in output
    assert nbayes.evaluate(data / "1.tsv", model, version=1) == expected


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        (NEW_ROWS, None),
        (NEW_ROWS[:40], None),
        ([("c0", " ".join(f"attached{index}" for index in range(9000))), *NEW_ROWS[:99]], None),
        ([(label, text.replace("w", "v")) for label, text in NEW_ROWS], "of the words are unknown"),
        (generate_documents(1, 300, classes=1, first_class=3), "'c3' has"),
        (generate_documents(1, 300, signal=0, words=3), "mean probability"),
    ],
)
def test_predict_detects_text_drift(tmp_path, model, caplog, rows, expected_message):
    result = nbayes.predict(write_tsv(tmp_path / "new.tsv", rows), model, tmp_path / "out.csv")
    if expected_message:
        assert expected_message in "".join(result["drift"])
    else:
        assert not result["drift"]
    assert ("drift" in caplog.text) == bool(expected_message)


def test_predict_detects_categorical_drift(tmp_path):
    nbayes.train(write_csv(tmp_path / "a.csv", generate_tickets(0, 500)), tmp_path / "m")
    new = write_csv(tmp_path / "b.csv", [row | {"channel": "chat"} for row in generate_tickets(1)])
    [message] = nbayes.predict(new, tmp_path / "m", tmp_path / "out.csv")["drift"]
    assert message.startswith("100% of the values of 'channel' are unknown")


def test_cli_json_and_exit_code_report_run_status(tmp_path):
    def run_with_json(*arguments):
        process = run_cli(*arguments, "--json")
        result = json.loads(process.stdout)
        return (
            process.returncode,
            result["status"],
            result["current"],
            (result["predictions"] or {}).get("rows"),
        )

    config_path = write_config(tmp_path)
    assert run_with_json("run", config_path) == (0, "promoted", 1, 0)
    write_tsv(tmp_path / "labelled/1.tsv", shuffle_labels(generate_documents(1, 400)))
    write_tsv(tmp_path / "new/a.tsv", NEW_ROWS)
    assert run_with_json("run", config_path) == (3, "refused", 1, 500)
    train_arguments = ("train", "--model", tmp_path / "m", "--method", "multinomial")
    assert run_with_json(*train_arguments, tmp_path / "labelled") == (3, "refused", 1, None)
    assert run_with_json(*train_arguments, tmp_path / "nowhere") == (1, "failed", None, None)
