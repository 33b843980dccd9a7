"""The main commands, run as subprocesses on one small model."""

import json
import subprocess
import sys

import pytest

from nbayes.config.settings import get_setting_declarations
from tests.support import ROOT, run_cli, write_tsv

ROWS = [("fruit", "Apple, apple and pear"), ("fruit", "a ripe pear"), ("sky\x1b[2J", "blue and grey")]


class Project:
    """A directory with training data and a model of it."""

    def __init__(self, directory):
        self.directory = directory
        write_tsv(directory / "data.tsv", ROWS)
        self.training = self.run_command("train", "data.tsv", "--method", "multinomial", "--shards", 2)

    def run_command(self, *arguments, **options):
        process = run_cli(*arguments, "--model", "m", cwd=self.directory, **options)
        assert process.returncode == 0, process.stderr
        return process


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("cli"))


def test_train_logs_row_counts_to_stderr(project):
    assert "Used 3 rows and rejected 0." in project.training.stderr
    assert project.training.stdout == ""


def test_inspect_prints_sizes_and_top_terms(project):
    result = json.loads(project.run_command("inspect", "--json").stdout)
    assert [result[name] for name in ("classes", "terms", "pairs", "shards")] == [2, 7, 8, 2]
    assert set(result["telling_terms"]["fruit"][:2]) == {"apple", "pear"}
    assert "sky\\x1b[2J" in project.run_command("inspect").stdout


def test_export_writes_three_count_files(project):
    project.run_command("export", "--output", "counts")
    lines = {path.name: path.read_text().splitlines() for path in (project.directory / "counts").iterdir()}
    assert lines["dict1.txt"] == ["fruit\t2", "sky\x1b[2J\t1"]
    assert {"fruit\tapple\t2", "fruit\tand\t1"} < set(lines["dict2.txt"])
    assert {"and\t2", "grey\t1"} < set(lines["terms.txt"])


def test_evaluate_prints_accuracy(project):
    assert json.loads(project.run_command("evaluate", "data.tsv", "--json").stdout)["accuracy"] == 1
    assert "100.00%" in project.run_command("evaluate", "data.tsv").stdout


def test_predict_reads_stdin_and_writes_stdout(project):
    output = project.run_command("predict", input="pear\nignored\tgrey grey\n").stdout
    rows = map(json.loads, output.splitlines())
    assert [(row["id"], row["prediction"][:3]) for row in rows] == [("stdin:1", "fru"), ("stdin:2", "sky")]


def test_predict_keeps_several_columns_from_one_option(project):
    output = project.run_command("predict", "data.tsv", "--keep", "label", "text").stdout
    row = json.loads(output.splitlines()[0])
    assert (row["id"], row["label"], row["text"]) == ("data.tsv:1", *ROWS[0])


def test_explain_prints_feature_contributions(project):
    output = project.run_command("explain", "apple pie").stdout
    assert all(word in output for word in ("fruit", "apple", "prior", "margin"))


def test_help_imports_no_heavy_dependency():
    command = [sys.executable, "-X", "importtime", "-m", "nbayes", "train", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numba", "numpy", "pyarrow", "mrjob", "airflow"}


def test_every_setting_is_documented():
    reference = (ROOT / "docs" / "settings.md").read_text()
    names = [setting.name for setting in get_setting_declarations()]
    assert [name for name in names if f"| `{name}` |" not in reference] == []
