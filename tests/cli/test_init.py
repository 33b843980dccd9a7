"""`nbayes init`."""

import tomllib

import pytest

import nbayes
from nbayes.config.settings import Settings
from nbayes.pipeline.init_config import write_pipeline_config
from tests.support import generate_documents, generate_tickets, run_cli, run_config, write_csv, write_tsv


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rename_label_column(rows, label):
    return [{label if name == "label" else name: cell for name, cell in row.items()} for row in rows]


def test_generated_config_runs_as_written_and_uncommented(tmp_path):
    write_csv(tmp_path / 'my "export"/a.csv', rename_label_column(generate_tickets(0), "Assigned team"))
    process = run_cli("init", 'my "export"')
    assert "nbayes run my-export.toml" in process.stdout
    config_file = tmp_path / "my-export.toml"
    write_csv(tmp_path / "my-export-inbox/new.csv", generate_tickets(1))
    run_config(config_file)
    assert len(list(tmp_path.glob("my-export-predictions/*.csv"))) == 1
    lines = [
        line.removeprefix("# ") if " = " in line else line for line in config_file.read_text().splitlines()
    ]
    assert "exists already" in run_cli("init", 'my "export"').stderr
    config_file.write_text("\n".join(lines))
    run_config(config_file)
    columns = nbayes.inspect(tmp_path / "my-export-model")["columns"]
    assert (columns["label"], list(columns["text"])) == ("Assigned team", ["body"])


def test_init_rejects_ambiguous_label_column(tmp_path):
    write_csv(tmp_path / "a.csv", rename_label_column(generate_tickets(0), "desk"))
    process = run_cli("init", "a.csv")
    assert process.returncode == 1
    assert "Give --label one of 'channel', 'desk'" in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.parametrize(("header", "label"), [([], None), ([("desk", "what happened")], "desk")])
def test_init_detects_tsv_header(tmp_path, header, label):
    write_tsv(tmp_path / "a.tsv", header + generate_documents(0, 100))
    (tmp_path / "elsewhere").mkdir()
    write_pipeline_config(["a.tsv"], "elsewhere/a.toml", Settings())
    assert tomllib.loads((tmp_path / "elsewhere/a.toml").read_text()).get("label") == label
    run_config(tmp_path / "elsewhere/a.toml")
    assert nbayes.inspect(tmp_path / "elsewhere/a-model")["rows"]["used"] == 100


def test_init_rejects_output_inside_training_data(tmp_path):
    write_tsv(tmp_path / "a.tsv", generate_documents(0, 100))
    with pytest.raises(nbayes.NBayesError, match="would be read as part of the training data"):
        write_pipeline_config(["."], None, Settings())
