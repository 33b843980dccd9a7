"""Recovery from corrupt files, and the durability of writes."""

import errno
import functools
import os
import shutil
import subprocess
import sys

import pytest

import nbayes
from nbayes.errors import ModelError
from nbayes.registry.leases import Lease, get_machine_id
from tests.support import export_counts, generate_documents, predict_rows, run_cli, write_tsv

CORRUPTIONS = {
    "emptied": lambda path: path.write_bytes(b""),
    "deleted": lambda path: path.unlink(),
    "flipped": lambda path: path.write_bytes(bytes([(content := path.read_bytes())[0] ^ 1]) + content[1:]),
}


def train_model(directory, model="m"):
    return nbayes.train(directory / "data", directory / model, method="multinomial")


def write_daily_file(directory, day):
    with write_tsv(directory / "data" / f"{day}.tsv", generate_documents(day, 200)).open("a") as file:
        file.write("a rejected row\n")


@pytest.fixture
def trained_project(tmp_path):
    for day in range(2):
        write_daily_file(tmp_path, day)
        train_model(tmp_path)
    return tmp_path


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_training_recovers_from_any_one_corrupt_file(trained_project, corruption):
    directory = trained_project
    write_daily_file(directory, 2)
    train_model(directory, "fresh")
    expected = export_counts(directory / "fresh")
    files = [
        *directory.glob("m/counts/*"),
        *directory.glob("m/versions/000002/*"),
        *directory.glob("m/journal/*"),
    ]
    for number, file in enumerate(files):
        model = shutil.copytree(directory / "m", directory / f"m{number}")
        CORRUPTIONS[corruption](model / file.relative_to(directory / "m"))
        assert train_model(directory, model)["status"] == "promoted", file
        assert export_counts(model) == expected, file
        assert nbayes.list_versions(model)[-1]["rejected"] == 3


def test_training_detects_modified_cached_counts(trained_project):
    for record in trained_project.glob("m/counts/*.json"):
        record.write_text(record.read_text().replace('"c1":', '"c1":1'))
    write_daily_file(trained_project, 2)
    train_model(trained_project)
    assert nbayes.inspect(trained_project / "m")["rows"]["used"] == 600


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_version_is_rebuilt_from_unchanged_data(trained_project, corruption):
    expected = predict_rows(trained_project / "data", trained_project / "m")
    CORRUPTIONS[corruption](trained_project / "m" / "versions" / "000002" / "shard-0000")
    assert train_model(trained_project)["current"] == 3
    assert predict_rows(trained_project / "data", trained_project / "m") == expected


def test_commands_work_with_newest_version_truncated(trained_project):
    model = trained_project / "m"
    for file in [*model.glob("versions/000002/*"), model / "nbayes.json"]:
        file.write_bytes(b"")
    assert "damaged" in run_cli("versions", "--model", model).stdout
    assert nbayes.rollback(model) == 1
    assert "Version 1" in nbayes.report(model)
    with pytest.raises(ModelError, match="can't serve"):
        nbayes.promote(model, 2)
    assert train_model(trained_project)["current"] == 3
    assert [version["status"] for version in nbayes.list_versions(model)] == [
        "replaced",
        "damaged",
        "current",
    ]


def test_empty_last_log_entry_is_ignored(trained_project):
    (trained_project / "m" / "journal" / "000002.json").write_bytes(b"")
    assert nbayes.load(trained_project / "m").version == 1
    assert train_model(trained_project)["current"] == 2


@pytest.mark.parametrize("number", [0, -1, 3])
def test_promote_rejects_missing_version(trained_project, number):
    with pytest.raises(ModelError, match=f"no version {number}"):
        nbayes.promote(trained_project / "m", number)


def test_version_is_synced_before_its_log_entry(tmp_path, monkeypatch):
    model = tmp_path / "m"
    fsync = os.fsync
    link = os.link
    synced_inodes = set()
    unsynced_paths = []

    def record_fsync(descriptor):
        synced_inodes.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def check_and_link(source, target):
        if "/journal/" in target:
            required_paths = [
                tmp_path,
                model,
                model / "nbayes.json",
                *model.glob("versions/**/*"),
                model / "versions",
            ]
            unsynced_paths.append(
                [path for path in required_paths if path.stat().st_ino not in synced_inodes]
            )
            assert os.stat(source).st_ino in synced_inodes
        link(source, target)

    monkeypatch.setattr(os, "fsync", record_fsync)
    monkeypatch.setattr(os, "link", check_and_link)
    write_daily_file(tmp_path, 0)
    train_model(tmp_path)
    assert unsynced_paths == [[]]
    assert (model / "journal").stat().st_ino in synced_inodes


def test_training_works_without_hard_links_or_chmod(tmp_path, monkeypatch):
    def deny_in_test_directory(function, path, *arguments, **options):
        if str(tmp_path) in str(path):
            raise OSError(errno.EPERM, "Operation not permitted")
        function(path, *arguments, **options)

    for name in ("link", "chmod", "chown"):
        monkeypatch.setattr(os, name, functools.partial(deny_in_test_directory, getattr(os, name)))
    for day in range(2):
        write_daily_file(tmp_path, day)
        assert train_model(tmp_path)["current"] == day + 1
    assert len(predict_rows(tmp_path / "data", tmp_path / "m")) == 402


def test_lease_checks_process_id_only_in_same_container():
    with subprocess.Popen([sys.executable, "-c", ""]) as exited_process:
        pass
    assert Lease(True, get_machine_id(), exited_process.pid).has_ended
    other_container_id = get_machine_id().replace("pid:[", "pid:[1")
    assert not Lease(True, other_container_id, exited_process.pid).has_ended
