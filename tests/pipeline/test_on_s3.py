"""Scheduled runs, inboxes, crashes and races, with everything on a real S3 server."""

import random
import subprocess
import sys
from collections import Counter

import obstore
import pytest

import nbayes
from nbayes import storage
from tests.support import (
    build_command,
    export_counts,
    generate_documents,
    run_config,
    write_config,
    write_tsv,
)

DAY_COUNT = 30
OPTIONS = ["--method", "multinomial", "--keep-versions", "2"]
# Runs the CLI, and kills itself before the write to the store whose index is the first argument.
KILL_SCRIPT = """
import itertools, os, signal, sys, obstore
from nbayes.cli.app import main

write_indices = itertools.count()
kill_index = int(sys.argv.pop(1))

def add_kill_point(write):
    def wrapper(*args, **kwargs):
        if next(write_indices) == kill_index:
            os.kill(os.getpid(), signal.SIGKILL)
        return write(*args, **kwargs)
    return wrapper

for name in ("put", "copy", "delete"):
    setattr(obstore, name, add_kill_point(getattr(obstore, name)))
try:
    main()
finally:
    print(next(write_indices))
"""


def upload_rows(path, rows):
    with storage.create(path) as stream:
        stream.write("".join(f"{label}\t{text}\n" for label, text in rows).encode())


def export_remote_counts(model, tmp_path):
    nbayes.export(model, tmp_path / "export")
    return {path.name: path.read_text() for path in (tmp_path / "export").iterdir()}


def count_output_ids(directory):
    files = [file for file in storage.list_directory(directory) if not file.is_directory]
    return Counter(
        line.split(b'"')[3]
        for file in files
        for line in bytes(storage.read(file.path, 0, file.size)).splitlines()
    )


@pytest.mark.slow
def test_daily_runs_equal_full_training_and_score_each_row_once(s3, tmp_path):
    config = write_config(
        tmp_path, data=f"{s3}/data", model=f"{s3}/m", predict=f"{s3}/new", output=f"{s3}/out", shards=2
    )
    for day in range(DAY_COUNT):
        upload_rows(f"{s3}/data/{day}/rows.tsv", generate_documents(day, 200))
        storage.remove(f"{s3}/data/{day - 3}")
        upload_rows(f"{s3}/new/{day}.tsv", generate_documents(100 + day, 10))
        run_config(config)
    run_config(config)
    local_data = write_tsv(
        tmp_path / "a.tsv", [row for day in range(DAY_COUNT)[-3:] for row in generate_documents(day, 200)]
    )
    nbayes.train(local_data, tmp_path / "local", method="multinomial")
    assert export_remote_counts(f"{s3}/m", tmp_path) == export_counts(tmp_path / "local")
    assert list(count_output_ids(f"{s3}/out").values()) == [1] * 10 * DAY_COUNT
    assert nbayes.load(f"{s3}/m").predict(["w1 w2"]) == nbayes.load(tmp_path / "local").predict(["w1 w2"])
    versions = [summary["version"] for summary in nbayes.list_versions(f"{s3}/m")]
    assert versions == list(range(DAY_COUNT - 4, DAY_COUNT + 1))
    assert storage.stat(f"{s3}/m/work") is None
    assert (tmp_path / "export" / "terms.txt").stat().st_mode & 0o077 == 0


def test_unchanged_run_makes_no_request_per_file(s3, monkeypatch):
    calls = Counter()

    def count_calls(name, function):
        return lambda *args, **kwargs: calls.update([name]) or function(*args, **kwargs)

    for name in ("head", "get", "get_range", "list", "list_with_delimiter", "put", "delete"):
        monkeypatch.setattr(obstore, name, count_calls(name, getattr(obstore, name)))
    request_counts = []
    for file_count in (10, 60):
        for day in range(file_count):
            upload_rows(f"{s3}/{file_count}/data/{day}/rows.tsv", generate_documents(day, 20))
        for _ in range(2):
            calls.clear()
            nbayes.train(f"{s3}/{file_count}/data", f"{s3}/{file_count}/m", method="multinomial")
        request_counts.append(calls.total())
    assert request_counts[1] <= request_counts[0] + 5


def create_two_versions(directory):
    """Return the paths of three files of data, and of a model that is trained on the first two."""
    data = f"{directory}/data"
    model = f"{directory}/m"
    for day in range(3):
        upload_rows(f"{data}/{day}.tsv", generate_documents(day, 100))
        if day < 2:
            nbayes.train(data, model, method="multinomial")
    return data, model


@pytest.fixture
def expected_counts(tmp_path):
    """The counts of all three files of `create_two_versions`."""
    data = write_tsv(tmp_path / "a.tsv", [row for day in range(3) for row in generate_documents(day, 100)])
    nbayes.train(data, tmp_path / "local", method="multinomial")
    return export_counts(tmp_path / "local")


@pytest.mark.slow
def test_training_recovers_from_a_kill_at_any_write(s3, expected_counts, tmp_path):
    def train_until_killed(data, model, write_index):
        command = [sys.executable, "-c", KILL_SCRIPT, str(write_index), "train", data, "--model", model]
        return subprocess.run([*command, *OPTIONS], capture_output=True, timeout=120)

    write_count = int(train_until_killed(*create_two_versions(f"{s3}/complete"), write_index=-1).stdout)
    early_indices = random.Random(0).sample(range(write_count - 20), 2)
    for write_index in {*early_indices, *range(write_count - 20, write_count, 5)}:
        data, model = create_two_versions(f"{s3}/{write_index}")
        assert train_until_killed(data, model, write_index).returncode == -9
        assert nbayes.load(model).version in (2, 3)
        nbayes.train(data, model, method="multinomial")
        assert export_remote_counts(model, tmp_path) == expected_counts


def test_concurrent_runs_train_correctly_and_score_each_row_once(s3, expected_counts, tmp_path):
    data, model = create_two_versions(f"{s3}/race")
    upload_rows(f"{s3}/new/a.tsv", generate_documents(9, 30))
    config = write_config(tmp_path, data=data, model=model, predict=f"{s3}/new", output=f"{s3}/out")
    processes = [subprocess.Popen(build_command("run", config), stderr=subprocess.PIPE) for _ in range(2)]
    messages = [process.communicate(timeout=200)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], messages
    assert export_remote_counts(model, tmp_path) == expected_counts
    assert list(count_output_ids(f"{s3}/out").values()) == [1] * 30
