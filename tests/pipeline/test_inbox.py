"""Each new row is scored once."""

import gzip
import json
import os
import shutil
import subprocess

import pytest

import nbayes
from nbayes.errors import DataError
from nbayes.pipeline.inbox.commit_log import CommitLog
from tests.support import (
    build_command,
    generate_documents,
    read_jsonl,
    run_config,
    run_without_privileges,
    write_config,
    write_tsv,
)


def read_output_ids(directory):
    """Return each output's row IDs, without their directories."""
    outputs = sorted(directory.glob("2*Z-v*[0-9].jsonl"))
    return [[os.path.basename(row["id"]) for row in read_jsonl(path)] for path in outputs]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    run_config(write_config(tmp_path / "project"))
    return tmp_path / "project"


def test_concurrent_runs_score_each_row_once(project):
    for index in range(20):
        write_tsv(project / "new" / f"{index}.tsv", generate_documents(index, 50))
    processes = [
        subprocess.Popen(build_command("run", project / "mail.toml", "--action", "predict")) for _ in range(3)
    ]
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert list(map(len, read_output_ids(project / "out"))) == [1000]


def test_run_that_loses_the_commit_race_scores_only_remaining_files(project, monkeypatch):
    write_tsv(project / "new" / "a.tsv", generate_documents(1, 1))
    commit = CommitLog.commit

    def commit_after_other_run(*arguments):
        monkeypatch.setattr(CommitLog, "commit", commit)
        run_config(project / "mail.toml", "predict")
        write_tsv(project / "new" / "b.tsv", generate_documents(2, 1))
        commit(*arguments)

    monkeypatch.setattr(CommitLog, "commit", commit_after_other_run)
    run_config(project / "mail.toml", "predict")
    assert read_output_ids(project / "out") == [["a.tsv:1"], ["b.tsv:1"]]


@pytest.mark.parametrize("method_name", ["commit", "_publish_output"])
def test_crash_at_commit_neither_skips_nor_repeats_a_file(project, monkeypatch, method_name):
    write_tsv(project / "new" / "a.tsv", generate_documents(1, 1))
    with monkeypatch.context() as patch:
        patch.setattr(CommitLog, method_name, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run_config(project / "mail.toml")
    run_config(project / "mail.toml")
    assert read_output_ids(project / "out") == [["a.tsv:1"]]


def test_moved_linked_or_copied_project_scores_only_new_files(project, tmp_path):
    write_tsv(project / "new" / "day" / "a.tsv", generate_documents(1, 1))
    run_config(project / "mail.toml")
    moved = project.rename(tmp_path / "moved")
    run_config(moved / "mail.toml")
    (tmp_path / "link").symlink_to(moved)
    run_config(tmp_path / "link" / "mail.toml")
    copy = shutil.copytree(moved, tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.copy2(copy / "new" / "day" / "a.tsv", copy / "new" / "b.tsv")  # a new file, despite its content
    run_config(copy / "mail.toml")
    assert read_output_ids(copy / "out") == [["a.tsv:1"], ["b.tsv:1"]]


@pytest.mark.parametrize(
    ("name", "prefix", "suffix", "lines"),
    [
        ("a.txt", b"w1\nw2\n", b"w3\n", [3]),
        ("a.txt", b"w1\nw2", b"\nw3\n", [3]),
        ("a.txt", b"w1\nw", b"2\nw3\n", [2, 3]),  # The last row was truncated.
        ("a.csv", b'text\r\n"w1\r\nw2"\r\n', b'"w3\r\nw4"\r\nw5\r\n', [4, 6]),
        ("a.csv", "text\nw1\n".encode("utf-16"), "w2\n".encode("utf-16-le"), [3]),
        ("a.jsonl", b'{"text": "w1"}\n', b'{"text": "w1"}\n', [2]),
        ("a.txt.gz", gzip.compress(b"w1\n"), gzip.compress(b"w2\n"), [2]),
        ("a.txt", b"w1 w2 w3\n" * 300_000, b"w4\n", [300_001]),
    ],
    ids=range(8),
)
def test_grown_file_scores_only_appended_rows(project, name, prefix, suffix, lines):
    for content in (prefix, prefix + suffix, prefix + suffix):
        (project / "new" / name).write_bytes(content)
        run_config(project / "mail.toml", "predict")
    assert read_output_ids(project / "out")[1:] == [[f"{name}:{line}" for line in lines]]


def test_records_of_release_0_2_count_after_a_move(project):
    file = write_tsv(project / "new" / "a.tsv", generate_documents(1, 2))
    entry = ["/where/it/was/new/a.tsv", file.stat().st_size, file.stat().st_mtime]
    (project / "out" / "_scored").mkdir(parents=True)
    (project / "out" / "_scored" / "x.jsonl.json").write_text(
        json.dumps({"output": "x.jsonl", "files": [entry]})
    )
    run_config(project / "mail.toml")
    file.write_text(file.read_text() + "c0\tw1\n")
    run_config(project / "mail.toml")
    assert read_output_ids(project / "out") == [["a.tsv:3"]]


def test_partial_files_are_skipped_until_renamed(project):
    for name in ("a.part", "b.tsv.tmp", "c.tsv._COPYING_", "d.tmp/e.tsv"):
        write_tsv(project / "new" / name, generate_documents(1, 1))
        write_tsv(project / "labelled" / name, generate_documents(1, 9))
    run_config(project / "mail.toml")
    (project / "new" / "a.part").rename(project / "new" / "a.tsv")
    run_config(project / "mail.toml")
    assert read_output_ids(project / "out") == [["a.tsv:1"]]
    assert [version["rows"] for version in nbayes.list_versions(project / "m")] == [300]


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.usefixtures("any_pass_count")
def test_unreadable_files_are_reported_and_the_others_read_output_ids(tmp_path, shards):
    config = write_config(tmp_path, shards=shards)
    inbox = tmp_path / "new"
    unreadable_files = {
        "b.pdf": b"%PDF-1.7\n",
        "c.csv": b"name,age\nx,1\n",
        "d.txt.gz": gzip.compress(b"".join(b"w%d\n" % index for index in range(400_000)))[:-99],
        "e.txt": b"\xff\xfd\n\xfd\n",
        "f.parquet": b"nonsense",
        "g.txt": b"w1\n",
    }
    for name, content in unreadable_files.items():
        write_tsv(inbox / name, []).write_bytes(content)
    (inbox / "g.txt").chmod(0)
    (inbox / "h.txt").symlink_to("nowhere")
    os.mkfifo(inbox / "i.txt")
    for name in ("a.tsv", "z.tsv"):
        write_tsv(inbox / name, generate_documents(1, 2))
    for _ in range(2):
        process = run_without_privileges(build_command("run", config))
        assert process.returncode == 1
        assert "Traceback" not in process.stderr
        assert [
            name
            for name in (*unreadable_files, "h.txt", "i.txt")
            if f"\n  {inbox}/{name}" not in process.stderr
        ] == []
    write_tsv(inbox / "e.txt", generate_documents(1, 1))
    assert run_without_privileges(build_command("run", config)).returncode == 1
    assert read_output_ids(tmp_path / "out") == [["a.tsv:1", "a.tsv:2", "z.tsv:1", "z.tsv:2"], ["e.txt:1"]]


def test_glob_may_match_nothing_but_its_root_must_exist(tmp_path):
    run_config(write_config(tmp_path, predict="new/*.csv"))
    with pytest.raises(DataError, match="nwe: no such file or directory"):
        run_config(write_config(tmp_path, predict="nwe/*.csv"))


@pytest.mark.parametrize("output", ["new", ".", "new/scored"])
def test_output_directory_may_contain_the_inbox_or_be_in_it(tmp_path, output):
    config = write_config(tmp_path, output=output)
    write_tsv(tmp_path / "new" / "a.tsv", generate_documents(1, 1))
    run_config(config)
    run_config(config)
    assert read_output_ids(tmp_path / output) == [["a.tsv:1"]]


def test_inbox_rows_need_no_training_only_column(tmp_path):
    rows = "".join(
        f"T{index},{label},{text},ann\n" for index, (label, text) in enumerate(generate_documents(0, 100))
    )
    (tmp_path / "all.csv").write_text(f"ticket,label,text,assignee\n{rows}")
    config = write_config(tmp_path, data="all.csv", ignore=["assignee"], id="ticket")
    (tmp_path / "new" / "a.csv").write_text("text\nw1\n")
    run_config(config)
    assert read_output_ids(tmp_path / "out") == [["a.csv:2"]]
    assert nbayes.load(tmp_path / "m").predict([{"text": "w1"}], ignore="assignee")[0]["prediction"]
