"""Each row of a Delta table in the inbox is scored once, whichever files the table keeps it in."""

import datetime
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from deltalake import DeltaTable, write_deltalake
from msgspec.structs import replace

from nbayes.errors import DataError
from nbayes.pipeline.inbox.commit_log import CommitLog
from nbayes.readers.discovery import discover_files
from nbayes.readers.formats.columnar import read_columnar
from nbayes.readers.sources.delta import DeltaSource
from nbayes.readers.splits import ReadOptions, Split
from tests.pipeline.inbox_support import Project, create_project, replace_next_listing, trained_directory  # noqa: F401
from tests.readers.delta_support import make_deletion_vector, read_first_add_action, write_commit


def make_rows(ids, text="w1"):
    return pa.table({"id": list(ids), "text": [text] * len(ids), "day": ["monday"] * len(ids)})


def append_rows(project, ids, **options):
    write_deltalake(project.inbox, make_rows(ids), mode="append", **options)


def compact_table(project):
    DeltaTable(project.inbox).optimize.compact()
    DeltaTable(project.inbox).vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)


@pytest.mark.parametrize("partition_by", [None, ["day"]])
def test_optimize_of_scored_and_unscored_files_scores_the_unscored_rows(project, partition_by):
    append_rows(project, "ab", partition_by=partition_by)
    append_rows(project, "bc")
    assert project.score_ids() == list("abbc")
    compact_table(project)
    assert project.score_ids() == []
    append_rows(project, "bd")
    compact_table(project)
    assert [project.score_ids(), project.score_ids()] == [list("bd"), []]
    assert len(list((project.commit_log / "rows").iterdir())) == 1


def test_delete_update_and_merge_score_only_new_values(project):
    append_rows(project, "abcd")
    project.score_ids()
    DeltaTable(project.inbox).delete("id = 'a'")
    assert project.score_ids() == []
    DeltaTable(project.inbox).update({"text": "'w2'"}, predicate="id = 'b'")
    assert project.score_ids() == ["b"]
    merge = DeltaTable(project.inbox).merge(
        make_rows("ace"), "s.id = t.id", source_alias="s", target_alias="t"
    )
    merge.when_matched_update_all().when_not_matched_insert_all().execute()
    assert project.score_ids() == list("ae")


def test_append_in_the_interval_of_a_delete_is_scored(project):
    append_rows(project, "ab")
    project.score_ids()
    DeltaTable(project.inbox).delete("id = 'a'")
    append_rows(project, "a")
    assert project.score_ids() == ["a"]


def test_added_column_does_not_change_earlier_rows(project):
    append_rows(project, "ab")
    project.score_ids()
    write_deltalake(
        project.inbox, make_rows("c").append_column("rank", [[1]]), mode="append", schema_mode="merge"
    )
    compact_table(project)
    assert project.score_ids() == ["c"]


def test_deletion_vector_scores_nothing_and_its_rows_can_return(project):
    append_rows(project, "abc", configuration={"delta.enableDeletionVectors": "true"})
    project.score_ids()
    added = read_first_add_action(project.inbox)
    vector = make_deletion_vector([0, 2])
    # As a MERGE does: it deletes a and c by a vector, and writes c unchanged beside the new row d.
    pq.write_table(make_rows("cd"), project.inbox / "merged.parquet")
    merged = added | {"path": "merged.parquet", "size": (project.inbox / "merged.parquet").stat().st_size}
    write_commit(project.inbox, 1, {"path": added["path"]}, added | {"deletionVector": vector}, merged)
    assert project.score_ids() == ["d"]
    write_commit(project.inbox, 2, {"path": added["path"], "deletionVector": vector}, added)
    assert project.score_ids() == ["a", "c"]


@pytest.mark.parametrize("is_compacted", [False, True])
def test_copied_project_scores_only_new_rows(project, tmp_path, is_compacted):
    append_rows(project, "ab")
    project.score_ids()
    copy = Project(shutil.copytree(project.directory, tmp_path / "copy", copy_function=shutil.copyfile))
    append_rows(copy, "a")
    if is_compacted:
        compact_table(copy)
    assert copy.score_ids() == ["a"]


@pytest.mark.parametrize("runs_before_optimize", [False, True])
def test_record_of_release_0_3_covers_rewritten_rows(project, runs_before_optimize):
    append_rows(project, "ab")
    (path,) = project.inbox.glob("*.parquet")
    entry = [
        str(path),
        path.stat().st_size,
        path.stat().st_mtime,
        xxhash.xxh3_128_hexdigest(path.read_bytes()),
    ]
    project.commit_log.mkdir(parents=True)
    (project.commit_log / "000001.json").write_text(
        json.dumps({"output": "x.jsonl", "files": [entry], "readers": "*"})
    )
    if runs_before_optimize:
        assert project.score_ids() == []
    append_rows(project, "c")
    DeltaTable(project.inbox).optimize.compact()
    if runs_before_optimize:
        path.unlink()
    assert project.score_ids() == ["c"]


@pytest.mark.parametrize("method_name", ["commit", "_publish_output"])
def test_crash_after_optimize_neither_skips_nor_repeats_rows(project, monkeypatch, method_name):
    append_rows(project, "ab")
    project.score_ids()
    append_rows(project, "c")
    compact_table(project)
    with monkeypatch.context() as patch:
        patch.setattr(CommitLog, method_name, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            project.score_ids()
    assert project.score_ids() == ["c"]


def test_rewritten_file_retains_stale_entries_while_it_is_unreadable(project):
    append_rows(project, "ab")
    project.score_ids()
    append_rows(project, "c")
    compact_table(project)
    (path,) = project.inbox.glob("*.parquet")
    content = path.read_bytes()
    path.write_bytes(content[:-9])
    with pytest.raises(DataError, match="it is corrupt"):
        project.score_ids()
    path.write_bytes(content)
    assert project.score_ids() == ["c"]


def test_optimize_during_the_listing_retains_stale_entries(project, monkeypatch):
    append_rows(project, "ab")
    project.score_ids()
    append_rows(project, "c")
    compact_table(project)
    replace_next_listing(monkeypatch, lambda _: [])
    assert [project.score_ids(), project.score_ids()] == [[], ["c"]]


def test_row_hash_depends_on_values_and_not_on_their_encoding(tmp_path):
    times = [datetime.datetime(2027, 1, 1)] * 3
    columns = {"fields": [{"a": 1}, {"a": 1}, {"a": 2}], "tags": [["x", "y"]] * 3, "data": [b"\xff"] * 3}
    pq.write_table(pa.table(columns | {"time": pa.array(times, pa.timestamp("ns"))}), tmp_path / "a.parquet")
    columns["fields"] = [fields | {"b": None} for fields in columns["fields"]]
    pq.write_table(
        pa.table({"time": pa.array(times, pa.timestamp("ms", "UTC"))} | columns), tmp_path / "b.parquet"
    )
    first, second = (
        DeltaSource.compute_row_hashes(file, {}).tolist() for file in discover_files([str(tmp_path)])
    )
    assert first == second
    assert first[0] == first[1] != first[2]


def test_scored_ranges_count_rows_from_the_start_of_the_file(tmp_path):
    pq.write_table(make_rows("abcdef"), tmp_path / "a.parquet", row_group_size=2)
    file = replace(discover_files([str(tmp_path)])[0], scored_ranges=(1, 3, 5, 6))
    with open(file.path, "rb") as stream:
        batches = read_columnar(stream, "parquet", Split((file,), (ReadOptions(),), file.size, 1, 3), None)
        assert [row_id for batch in batches for row_id in batch.columns["id"].to_list()] == list("de")
