import json
import shutil

import pytest

import nbayes
from nbayes.config.settings import Settings
from nbayes.errors import DataError, ModelError, SettingError
from nbayes.pipeline.context import RunContext
from tests.support import generate_documents, predict_rows, read_jsonl, run_cli, run_training_task, write_tsv


@pytest.mark.parametrize(
    ("content", "expected_fragments"),
    [
        (b"", ["data.tsv", "empty"]),
        (b"size\tcolour\tlabel\n", ["data.tsv", "empty"]),
        (b"a\tx\na\ty\n", ["data.tsv", "single class 'a'"]),
        (b"a\tx\nb\ty\nno tab here\n", ["data.tsv, line 3", "no tab"]),
        (b"a\tx\nb\tcaf\xe9\nb\ty\n", ["data.tsv, line 2", "UTF-8", "`encoding`"]),
        (b"a\t...\nb\t--\n", ["data.tsv", "no row has a word"]),
        (None, ["data.tsv", "no such file"]),
    ],
)
def test_train_reports_invalid_data_and_leaves_no_model(tmp_path, content, expected_fragments):
    if content is not None:
        (tmp_path / "data.tsv").write_bytes(content)
    process = run_cli("train", "data.tsv", "--model", "m", cwd=tmp_path)
    assert process.returncode == 1
    assert all(fragment in process.stderr for fragment in expected_fragments), process.stderr
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"alpha": -1}, "alpha"),
        ({"alpha": float("nan")}, "alpha"),
        ({"shard": 2}, "Did you mean 'shards'"),
        ({"memory": "lots"}, "256MB"),
        ({"method": "complement", "prior": "uniform"}, "no prior"),
        ({"prior": "c0=1"}, "'c1' has none"),
        ({"prior": "c0=1,c1=1,cat=1"}, "no class 'cat'"),
        ({"method": "gaussian"}, "numeric"),
    ],
)
def test_train_rejects_invalid_setting(tmp_path, settings, expected_message):
    with pytest.raises(SettingError, match=expected_message):
        nbayes.train(
            write_tsv(tmp_path / "data.tsv", generate_documents(0, 50, 2)), tmp_path / "m", **settings
        )


def test_rejected_rows_are_listed_and_keep_their_position(tmp_path, monkeypatch):
    monkeypatch.setattr("nbayes.runners.local.MIN_SPLIT_BYTES", 1000)
    data = write_tsv(tmp_path / "data.tsv", [*generate_documents(0, 400), ("", "unlabelled")])
    data.write_bytes(data.read_bytes() + b"\nc0\t\xff\nc1\tw1\n")
    nbayes.train(data, tmp_path / "m", method="multinomial", threads=3)
    assert nbayes.inspect(tmp_path / "m")["rows"] == {
        "used": 401,
        "rejected": 1,
        "unlabelled": 1,
        "superseded": 0,
    }
    (rejection,) = read_jsonl(tmp_path / "m/versions/000001/rejected.jsonl")
    assert (rejection["file"], rejection["line"]) == (str(data), 403)
    *_, rejected, last = predict_rows(data, tmp_path / "m", threads=3)
    assert (rejected["id"], rejected["prediction"], last["id"]) == (f"{data}:403", None, f"{data}:404")
    assert "UTF-8" in rejected["note"]


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    nbayes.train(
        write_tsv(directory / "data.tsv", generate_documents(0, 300)),
        directory / "m",
        method="multinomial",
        shards=2,
    )
    return directory


@pytest.mark.parametrize("name", ["manifest.json", "parameters", "vocabulary", "shard-0001"])
@pytest.mark.parametrize("corruption", ["truncated", "flipped", "missing"])
def test_predict_reports_corrupt_model_file(trained_directory, tmp_path, name, corruption):
    file = shutil.copytree(trained_directory / "m", tmp_path / "m") / "versions" / "000001" / name
    content = file.read_bytes()
    file.unlink()
    if corruption != "missing":
        file.write_bytes(
            content[: len(content) // 2]
            if corruption == "truncated"
            else bytes([content[0] ^ 1]) + content[1:]
        )
    with pytest.raises(ModelError, match=f"{name} is (damaged|missing)"):
        nbayes.predict(trained_directory / "data.tsv", tmp_path / "m", tmp_path / "out.jsonl")
    assert not (tmp_path / "out.jsonl").exists()


@pytest.mark.parametrize("name", ["nbayes.json", "versions/000001/manifest.json"])
def test_load_rejects_newer_format_version(trained_directory, tmp_path, name):
    (shutil.copytree(trained_directory / "m", tmp_path / "m") / name).write_text(
        json.dumps({"format_version": 99})
    )
    with pytest.raises(ModelError, match=r"format version 99.*Upgrade"):
        nbayes.load(tmp_path / "m")


def test_unrelated_files_are_never_replaced(trained_directory, tmp_path):
    notes = write_tsv(tmp_path / "mine" / "work" / "notes.tsv", [("a", "b")])
    with pytest.raises(SettingError, match="not a model"):
        nbayes.train(trained_directory / "data.tsv", tmp_path / "mine")
    for output in (tmp_path / "mine", notes):
        with pytest.raises(SettingError):
            nbayes.predict(notes, trained_directory / "m", output)
    assert notes.read_text() == "a\tb\n"


def test_predict_rejects_empty_input(trained_directory, tmp_path):
    with pytest.raises(DataError, match=r"empty\.tsv: the input is empty"):
        predict_rows(write_tsv(tmp_path / "empty.tsv", []), trained_directory / "m")


def test_training_plans_again_when_file_changes(tmp_path):
    data = write_tsv(tmp_path / "data.tsv", generate_documents(0, 300))

    def create_context():
        return RunContext("train", data, tmp_path / "m", Settings(method="multinomial"), "run")

    run_training_task(create_context(), "plan_training")
    write_tsv(data, generate_documents(1, 200))
    run_training_task(create_context(), "gate")
    assert nbayes.inspect(tmp_path / "m")["rows"]["used"] == 200


def test_first_field_is_text_unless_it_is_a_class(tmp_path):
    rows = [("fruit bowl", "apple pear"), ("tools", "saw drill fruit bowl")] * 5
    nbayes.train(write_tsv(tmp_path / "a.tsv", rows), tmp_path / "m", method="multinomial")
    new = write_tsv(
        tmp_path / "new.txt", [("an apple", "please"), ("fruit bowl", "please"), ("tools", "saw")]
    )
    predictions = predict_rows(new, tmp_path / "m")
    assert [row.get("note") for row in predictions] == [None, "no evidence", None]
    assert predictions[0]["prediction"] == "fruit bowl"
