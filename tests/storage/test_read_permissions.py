"""No file derived from the data has wider read permissions than the data."""

import os
import stat

import pytest

import nbayes
from tests.support import generate_documents, run_cli, run_config, write_config, write_tsv


def get_file_modes(*paths):
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    return {stat.S_IMODE(file.stat().st_mode) for file in files}


def write_derived_files(directory, data, **settings):
    nbayes.train(data, directory / "m", **settings)
    nbayes.export(directory / "m", directory / "export")
    for output in ("out.csv", "parts"):
        nbayes.predict(data, directory / "m", directory / output, **settings)
    return directory


@pytest.mark.parametrize(
    ("data_mode", "expected_mode"), [(0o600, 0o600), (0o640, 0o640), (0o604, 0o600), (0o666, 0o644)]
)
def test_outputs_inherit_data_permissions(tmp_path, data_mode, expected_mode):
    write_tsv(tmp_path / "data" / "open.tsv", generate_documents(0, 200))
    with write_tsv(tmp_path / "data" / "a.tsv", generate_documents(1, 200)).open("ab") as file:
        file.write(b"c0\t\xff\n")
    (tmp_path / "data" / "a.tsv").chmod(data_mode)
    output_directory = write_derived_files(tmp_path / "made", tmp_path / "data")
    run_cli("report", "--model", output_directory / "m", "--output", output_directory / "report.html")
    assert (output_directory / "out.csv.rejected.jsonl").exists()
    assert get_file_modes(output_directory) == {expected_mode}


def test_private_directory_restricts_outputs_through_link(tmp_path):
    data = write_tsv(tmp_path / "closed" / "a.tsv", generate_documents(0, 200))
    data.parent.chmod(0o700)
    (tmp_path / "link.tsv").symlink_to(data)
    assert get_file_modes(write_derived_files(tmp_path / "outside", tmp_path / "link.tsv")) == {0o600}
    assert get_file_modes(write_derived_files(tmp_path / "opened", data, private=False)) == {0o644}


@pytest.mark.skipif(os.geteuid(), reason="only root can give files to any group")
def test_outputs_keep_one_group_and_drop_conflicting_groups(tmp_path):
    for group in (1, 2):
        file = write_tsv(tmp_path / "data" / f"{group}.tsv", generate_documents(group, 200))
        file.chmod(0o640)
        os.chown(file, -1, group)
    output_directory = write_derived_files(tmp_path / "one", file)
    assert {path.stat().st_gid for path in output_directory.rglob("*") if path.is_file()} == {2}
    assert get_file_modes(write_derived_files(tmp_path / "both", tmp_path / "data")) == {0o600}


def test_restricting_data_restricts_cache_and_next_version(tmp_path):
    data = write_tsv(tmp_path / "data" / "a.tsv", generate_documents(0, 200)).parent
    nbayes.train(data, tmp_path / "m")
    data.chmod(0o700)
    assert nbayes.train(data, tmp_path / "m")["current"] == 2
    assert get_file_modes(tmp_path / "m" / "counts", tmp_path / "m" / "versions" / "000002") == {0o600}


def test_private_inbox_restricts_output_and_work_directory_is_private(tmp_path, monkeypatch):
    config_path = write_config(tmp_path)
    work_directory_modes = set()
    remove = nbayes.storage.remove

    def record_mode_and_remove(path):
        if os.path.dirname(path).endswith("/work") and os.path.isdir(path):
            work_directory_modes.add(stat.S_IMODE(os.stat(path).st_mode))
        remove(path)

    monkeypatch.setattr(nbayes.storage, "remove", record_mode_and_remove)
    write_tsv(tmp_path / "new" / "a.tsv", generate_documents(1, 3)).chmod(0o600)
    run_config(config_path)
    assert (get_file_modes(tmp_path / "out"), get_file_modes(tmp_path / "m"), work_directory_modes) == (
        {0o600},
        {0o644},
        {0o700},
    )
