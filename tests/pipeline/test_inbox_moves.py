"""The inbox scores a row that is delivered again, and doesn't score a row that only moved."""

import gzip
import json
import os
import shutil

import pytest
import xxhash

from nbayes.errors import DataError
from nbayes.pipeline.inbox import changes
from nbayes.storage import local
from tests.pipeline.inbox_support import Project, create_project, replace_next_listing, trained_directory  # noqa: F401


@pytest.fixture
def inbox(project):
    """An inbox whose only file, a.txt, has been scored."""
    (project.inbox / "done").mkdir()
    (project.inbox / "a.txt").write_text("w1\nw2\n")
    os.utime(project.inbox / "a.txt", (1e9, 1e9 + 0.5))
    assert project.score_ids() == ["a.txt:1", "a.txt:2"]
    return project.inbox


def append_text(path, text):
    with path.open("a") as stream:
        stream.write(text)


def move_across_file_systems(source, target):
    shutil.copy2(source, target)
    source.unlink()


@pytest.mark.parametrize("has_file_ids", [True, False])
@pytest.mark.parametrize("move_file", [os.rename, move_across_file_systems])
def test_moved_file_is_not_scored_again(project, monkeypatch, move_file, has_file_ids):
    if not has_file_ids:
        monkeypatch.setattr(local, "get_file_id", lambda _: None)
    (project.inbox / "done").mkdir()
    (project.inbox / "a.txt").write_text("w1\nw2\n")
    project.score_ids()
    move_file(project.inbox / "a.txt", project.inbox / "done" / "b.tsv")
    assert project.score_ids() == []
    append_text(project.inbox / "done" / "b.tsv", "w3\n")
    assert project.score_ids() == ["done/b.tsv:3"]


def test_copy_beside_its_original_is_scored(project, inbox):
    shutil.copy2(inbox / "a.txt", inbox / "a-2.txt")
    os.link(inbox / "a.txt", inbox / "0.txt")
    assert project.score_ids() == ["0.txt:1", "0.txt:2", "a-2.txt:1", "a-2.txt:2"]


def test_moved_file_covers_only_one_of_two_copies(project, inbox):
    shutil.copy2(inbox / "a.txt", inbox / "b.txt")
    move_across_file_systems(inbox / "a.txt", inbox / "c.txt")
    assert project.score_ids() == ["c.txt:1", "c.txt:2"]


def test_delivery_at_the_path_of_a_moved_file_is_scored(project, inbox):
    (inbox / "a.txt").rename(inbox / "done" / "a.txt")
    (inbox / "a.txt").write_text("w1\nw2\n")
    assert project.score_ids() == ["a.txt:1", "a.txt:2"]


def test_delivery_in_the_interval_of_a_deletion_is_scored(project, inbox):
    (inbox / "a.txt").unlink()
    (inbox / "a-2.txt").write_text("w1\nw2\n")  # ext4 gives it the same inode number
    assert project.score_ids() == ["a-2.txt:1", "a-2.txt:2"]


def test_delivery_after_a_run_that_saw_the_file_gone_is_scored(project, inbox, tmp_path):
    (inbox / "a.txt").rename(tmp_path / "archived.txt")
    assert project.score_ids() == []
    shutil.copy2(tmp_path / "archived.txt", inbox / "a.txt")
    assert project.score_ids() == ["a.txt:1", "a.txt:2"]


def rotate_by_copy(source, target):
    shutil.copyfile(source, target)


def rotate_with_compression(source, target):
    target.with_suffix(".txt.gz").write_bytes(gzip.compress(source.read_bytes()))
    source.unlink()


@pytest.mark.parametrize("appended_text", ["", "w3\n"])
@pytest.mark.parametrize("rotate_file", [os.rename, rotate_by_copy, rotate_with_compression])
def test_rotation_scores_only_new_rows(project, inbox, rotate_file, appended_text):
    append_text(inbox / "a.txt", appended_text)
    rotate_file(inbox / "a.txt", inbox / "a.1.txt")
    (inbox / "a.txt").write_text("w1\n")
    scored_ids = [row_id.replace(".gz", "") for row_id in project.score_ids()]
    assert scored_ids == (["a.1.txt:3", "a.txt:1"] if appended_text else ["a.txt:1"])
    assert project.score_ids() == []


def test_maildir_message_is_scored_once(project):
    for name in ("cur", "new", "tmp"):
        (project.inbox / name).mkdir()
    message = "From: ann@example.org\nSubject: w1\n\nw2 w3\n"
    (project.inbox / "new" / "1.host").write_text(message)
    assert len(project.score_ids()) == 1
    for source, target in [("new/1.host", "cur/1.host:2,"), ("cur/1.host:2,", "cur/1.host:2,S")]:
        (project.inbox / source).rename(project.inbox / target)
        assert project.score_ids() == []
    (project.inbox / "new" / "2.host").write_text(message)
    assert project.score_ids() == ["new/2.host"]


def test_replacement_with_equal_size_and_modification_time_is_scored(project, inbox):
    (inbox / "a.txt").write_text("w3\nw4\n")
    os.utime(inbox / "a.txt", (1e9, 1e9 + 0.5))
    assert project.score_ids() == ["a.txt:1", "a.txt:2"]


def test_touch_chmod_and_restore_score_nothing(project, inbox, tmp_path):
    (inbox / "a.txt").touch()
    (inbox / "a.txt").chmod(0o600)
    assert project.score_ids() == []
    backup = project.directory.rename(tmp_path / "backup")
    shutil.copytree(backup, project.directory, copy_function=shutil.copyfile)
    assert project.score_ids() == []


def test_stale_entries_from_before_a_project_move_expire(project, inbox, tmp_path):
    copy = Project(shutil.copytree(project.directory, tmp_path / "copy"))
    (copy.inbox / "a.txt").unlink()
    assert copy.score_ids() == []
    shutil.copy2(inbox / "a.txt", copy.inbox / "a.txt")
    assert copy.score_ids() == ["a.txt:1", "a.txt:2"]


def test_file_recorded_under_two_paths_matches_once(project, inbox, tmp_path):
    (tmp_path / "link").symlink_to(project.directory)
    assert Project(tmp_path / "link").score_ids() == []
    (inbox / "a.txt").touch()
    shutil.copy2(inbox / "a.txt", inbox / "a-2.txt")
    assert project.score_ids() == ["a-2.txt:1", "a-2.txt:2"]


def test_two_inboxes_can_share_an_output_directory(project, inbox):
    (project.directory / "other").mkdir()
    (project.directory / "other" / "a.txt").write_text("w3\n")
    other = Project(project.directory, "other")
    assert other.score_ids() == ["a.txt:1"]
    append_text(inbox / "a.txt", "w4\n")
    assert [project.score_ids(), other.score_ids(), project.score_ids()] == [["a.txt:3"], [], []]


def test_file_on_a_remounted_volume_is_not_scored_again(project, inbox, tmp_path):
    inbox.rename(tmp_path / "unmounted")
    inbox.mkdir()
    assert project.score_ids() == []
    (tmp_path / "unmounted").replace(inbox)
    assert project.score_ids() == []


def test_moved_file_retains_its_stale_entry_while_it_is_unreadable(project, inbox):
    target = (inbox / "a.txt").rename(inbox / "done" / "a.tsv")
    target.write_bytes(b"w1\nw2\n" + b"\xfd\n" * 9)
    with pytest.raises(DataError, match="couldn't be scored"):
        project.score_ids()
    target.write_text("w1\nw2\nw3\n")
    assert project.score_ids() == ["done/a.tsv:3"]


@pytest.mark.parametrize("is_listed_twice", [False, True])
def test_file_that_moves_during_the_listing_is_not_scored_again(project, inbox, monkeypatch, is_listed_twice):
    def list_during_move(list_files):
        files = list_files()
        (inbox / "a.txt").rename(inbox / "done" / "a.txt")
        return files + list_files() if is_listed_twice else []

    replace_next_listing(monkeypatch, list_during_move)
    assert [project.score_ids(), project.score_ids()] == [[], []]


def test_run_without_changes_reads_and_commits_nothing(project, inbox, monkeypatch):
    (inbox / "a.txt").rename(inbox / "done" / "a.txt")
    project.score_ids()
    records = sorted(project.commit_log.iterdir())
    monkeypatch.setattr(changes, "Split", None)  # Starting a job now raises TypeError.
    assert project.score_ids() == []
    assert sorted(project.commit_log.iterdir()) == records


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_records_of_earlier_releases_count(project, release):
    (project.inbox / "done").mkdir()
    entries = []
    for index, name in enumerate(["kept.txt", "moved.txt", "deleted.txt"]):
        (path := project.inbox / name).write_text(f"w{index}\n")
        os.utime(path, (1e9, 1e9 + index))
        entries.append([str(path), 3, 1e9 + index, xxhash.xxh3_128_hexdigest(path.read_bytes())])
    name = "000001.json"
    record = {"output": "x.jsonl", "files": entries, "readers": "*"}
    if release == "0.2.0":
        name = "x.jsonl.json"
        record = {"output": "x.jsonl", "files": [entry[:3] for entry in entries]}
    project.commit_log.mkdir(parents=True)
    (project.commit_log / name).write_text(json.dumps(record))
    (project.inbox / "moved.txt").rename(project.inbox / "done" / "moved.txt")
    (project.inbox / "deleted.txt").unlink()
    (project.inbox / "again.txt").write_text("w2\n")
    assert [project.score_ids(), project.score_ids()] == [["again.txt:1"], []]
