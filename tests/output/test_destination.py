"""Output never replaces input, a model's files, or a directory that nbayes didn't write."""

import contextlib
import os
import random
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import nbayes
from nbayes.errors import SettingError
from tests.support import (
    build_command,
    generate_documents,
    read_jsonl,
    run_cli,
    run_config,
    run_without_privileges,
    snapshot_directory,
    write_config,
    write_tsv,
)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tsv(tmp_path / "data" / "train.tsv", generate_documents(0, 200))
    write_tsv(tmp_path / "in.tsv", generate_documents(1, 5))
    nbayes.train("data", "m", method="multinomial")
    return tmp_path


def test_directory_is_replaced_only_if_nbayes_wrote_it(project):
    config = write_tsv(project / "repo" / ".git" / "config", [("a", "b")])
    for _ in range(2):
        nbayes.predict("in.tsv", "m", "repo")
    assert config.exists()
    assert len(read_jsonl(project / "repo" / "part-00000.jsonl")) == 5

    for directory, names in {"spark": ["part-00000.csv", "_SUCCESS"], "repo": ["part-00001.jsonl"]}.items():
        for name in names:
            write_tsv(
                project / directory / name, [] if name == "_SUCCESS" else [("id,prediction", "probability")]
            )
        before = snapshot_directory(project / directory)
        with pytest.raises(SettingError, match="can't tell it wrote"):
            nbayes.predict("in.tsv", "m", directory)
        assert snapshot_directory(project / directory) == before


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("in.tsv", "part of the input"),
        ("soft.tsv", "part of the input"),
        ("hard.tsv", "part of the input"),
        ("data/train.tsv", "part of the training data"),
        ("deep/../train.tsv", "part of the training data"),
        ("data/out.tsv", "would be read as part of the training data"),
        ("deep/parts", "would be read as part of the training data"),
        ("m/versions/000001/rejected.jsonl", "part of the model"),
        ("m/counts/", "part of the model"),
        ("out.json", r"must end in one of \.jsonl"),
    ],
)
def test_predict_rejects_protected_outputs(project, output, message):
    (project / "data" / "sub").mkdir()
    os.symlink("in.tsv", "soft.tsv")
    os.link("in.tsv", "hard.tsv")
    os.symlink("data/sub", "deep")
    before = snapshot_directory(project)
    with pytest.raises(SettingError, match=message):
        nbayes.predict("soft.tsv", "m", output)
    assert snapshot_directory(project) == before


def test_report_and_export_reject_protected_outputs_in_a_moved_project(
    project, tmp_path_factory, monkeypatch
):
    monkeypatch.chdir(moved := project.rename(tmp_path_factory.mktemp("moved") / "project"))
    before = snapshot_directory(moved)
    for output in ("data/train.tsv", "m/nbayes.json", "data"):
        assert run_cli("report", "--model", "m", "--output", output).returncode == 1
    for output in ("m/journal", "out.json", "-", "in.tsv"):
        with pytest.raises(SettingError):
            nbayes.export("m", output)
    assert run_cli("report", "--model", "m", "--output", "-").stdout.startswith("<!doctype html>")
    assert snapshot_directory(moved) == before


@pytest.mark.parametrize("format", ["jsonl", "csv", "tsv", "parquet"])
def test_output_parts_are_recognized_in_every_format(project, format):
    nbayes.predict("in.tsv", "m", f"out.{format}/", keep="record", top=2, explain=True)
    nbayes.predict("in.tsv", "m", f"out.{format}/", min_probability=0.9)
    nbayes.predict("in.tsv", "m", f"out.{format}/")
    assert sorted(os.listdir(f"out.{format}")) == ["_SUCCESS", f"part-00000.{format}"]


def test_output_follows_symlinks_and_keeps_the_file_mode(project):
    target = write_tsv(project / "kept" / "out.jsonl", [])
    target.chmod(0o600)
    os.symlink(target, "link.jsonl")
    nbayes.predict("in.tsv", "m", "link.jsonl")
    assert os.path.islink("link.jsonl")
    assert len(read_jsonl(target)) == 5
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("arguments", "expected_prefix"), [(["report"], b"<!doctype"), (["predict", "in.tsv"], b'{"id"')]
)
def test_output_can_be_a_named_pipe(project, arguments, expected_prefix):
    os.mkfifo(pipe := project / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_bytes)
        assert run_cli(*arguments, "--model", "m", "--output", pipe).returncode == 0
        assert received.result().startswith(expected_prefix)
    assert pipe.is_fifo()


def test_dev_stdout_appends_to_a_redirected_file(project):
    with write_tsv(project / "log", [("first", "line")]).open("a") as log:
        subprocess.run(
            build_command("predict", "in.tsv", "--model", "m", "--output", "/dev/stdout"), stdout=log
        )
    assert len((project / "log").read_text().splitlines()) == 6


def test_failed_first_training_keeps_a_symlink_and_its_directory(project):
    (project / "empty").mkdir()
    os.symlink("empty", "link")
    for data in ("missing.csv", write_tsv(project / "one.tsv", [("only", "one class")])):
        for model in ("link", "fresh"):
            with pytest.raises(nbayes.NBayesError):
                nbayes.train(data, model)
    assert os.path.islink("link")
    assert os.listdir("empty") == []
    assert not os.path.exists("fresh")


def test_evaluate_logs_rejected_rows_and_writes_no_file(project, caplog):
    caplog.set_level("INFO", "nbayes")
    with write_tsv(project / "test.tsv", generate_documents(2, 200)).open("a") as file:
        file.write("no tab\n")
    before = snapshot_directory(project)
    assert nbayes.evaluate("test.tsv", "m")["rejected"] == 1
    assert "test.tsv, line 201: no tab" in caplog.text
    assert snapshot_directory(project) == before


@pytest.mark.parametrize(
    "settings",
    [
        {"output": "labelled/0.tsv"},
        {"output": "labelled/scored"},
        {"output": "out.json"},
        {"output": "m/work"},
        {"keep": "subjct"},
    ],
)
def test_invalid_config_fails_before_training(tmp_path, settings):
    file = write_config(tmp_path, **settings)
    write_tsv(tmp_path / "new" / "a.tsv", generate_documents(1, 3))
    before = snapshot_directory(tmp_path)
    with pytest.raises(SettingError):
        run_config(file)
    assert snapshot_directory(tmp_path) == before


def test_unwritable_output_fails_before_training(tmp_path):
    (tmp_path / "out").mkdir(0o555)
    process = run_without_privileges(build_command("run", write_config(tmp_path)))
    assert process.returncode == 1
    assert "Permission denied" in process.stderr
    assert not (tmp_path / "m").exists()


def test_random_path_settings_never_change_user_files(tmp_path, monkeypatch):
    template = tmp_path / "template"
    for seed, name in enumerate(["data/a.tsv", "data/sub/b.tsv", "new/c.tsv", "new/sub/d.tsv"]):
        write_tsv(template / name, generate_documents(seed, 60))
    for name in ("spark/part-00000.csv", "spark/_SUCCESS", "repo/.git/config"):
        write_tsv(template / name, [("c0", "w1")])
    links = {
        "to-data": "data",
        "to-new": "new",
        "to-a.tsv": "data/a.tsv",
        "to-sub": "data/sub",
        "loose": "none",
    }
    for link, target in links.items():
        (template / link).symlink_to(target)
    existing_paths = [
        "data",
        "data/sub",
        "data/a.tsv",
        "new",
        "new/sub",
        "new/c.tsv",
        "spark",
        "repo",
        ".",
        *links,
    ]
    new_paths = [
        "m",
        "out",
        "all.csv",
        "data/m",
        "data/out",
        "new/out",
        "new/all.tsv",
        "m/out",
        "m/counts",
        "out/m",
    ]
    rng = random.Random(0)
    success_count = 0
    for case in range(150):
        project = shutil.copytree(template, tmp_path / str(case), symlinks=True)
        monkeypatch.chdir(project)

        def choose_path(likely_paths, project=project):
            path = rng.choice(likely_paths if rng.random() < 0.6 else existing_paths + new_paths)
            return rng.choice(["{}", "./{}", f"{project}/{{}}", "to-sub/../../{}"]).format(path)

        settings = {
            "data": choose_path(["data", "to-data", "data/*.tsv"]),
            "model": choose_path(["m", "data/m", "new/m"]),
            "predict": choose_path(["new", "to-new", "new/**"]),
            "output": choose_path(new_paths),
        }
        file = write_config(project, ".mail", **settings)
        before = snapshot_directory(project)
        with contextlib.suppress(nbayes.NBayesError, OSError):
            run_config(file)
            run_config(file)
            assert len(nbayes.list_versions(settings["model"])) == 1, settings  # Output wasn't read as input.
            success_count += 1
        assert before.items() <= snapshot_directory(project).items(), settings
    assert 30 < success_count < 120
