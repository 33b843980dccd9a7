"""Expanding patterns into input files."""

import os

import pytest

from nbayes.errors import DataError
from nbayes.readers.discovery import discover_files


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("d/b.tsv", "d/a[1].tsv", "d/deep/c.tsv", "d/_SUCCESS", "d/.hidden", "d/_draft.tsv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("a\tb\n")
    return tmp_path / "d"


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["d"], ["d/a[1].tsv", "d/b.tsv", "d/deep/c.tsv"]),
        (["d/b.tsv", "d/*.tsv"], ["d/b.tsv", "d/a[1].tsv"]),
        (["d/a[1].tsv", "d/_draft.tsv"], ["d/a[1].tsv", "d/_draft.tsv"]),
        (["**/c.*"], ["d/deep/c.tsv"]),
    ],
)
def test_discovery_expands_files_directories_and_globs(directory, patterns, expected):
    assert [file.name for file in discover_files(patterns)] == expected


def test_discovery_warns_of_a_skipped_file_that_may_be_data(directory, caplog):
    discover_files(["d"])
    assert "_draft.tsv" in caplog.text
    assert "_SUCCESS" not in caplog.text


def test_discovery_rejects_a_named_pipe(directory):
    os.mkfifo(directory / "pipe")
    with pytest.raises(DataError, match="pipe"):
        discover_files(["d"])
