from collections import Counter

import numpy as np
import pytest

from nbayes.config.resources import Resources
from nbayes.config.settings import Settings
from nbayes.counts import segments
from nbayes.counts.sample import SampleSize, read_sample
from nbayes.counts.segments import ALL_HASHES, Segment, SegmentSum, open_segment_sum, open_with_bounded_fan_in
from nbayes.counts.split_counter import RowStatistics, SplitTask, count_splits
from nbayes.features.terms import FeatureSpec
from nbayes.readers.discovery import discover_files
from nbayes.readers.partitioning import plan_partitions
from nbayes.schema.definition import PLAIN_TEXT_SCHEMA, ColumnRequest
from tests.support import generate_documents, write_tsv

SAMPLE_SIZE = SampleSize(max_rows=200, max_bytes=1 << 20)


def count_rows(directory, name, rows, split_bytes=1 << 30):
    """Write `rows` to a file and count it. Return the segments' paths and the row statistics."""
    files = discover_files([str(write_tsv(directory / f"{name}.tsv", rows))])
    splits = [
        split for partition in plan_partitions(files, Settings(), split_bytes) for split in partition.splits
    ]
    request = ColumnRequest(PLAIN_TEXT_SCHEMA, labelled=True)
    spec = FeatureSpec(PLAIN_TEXT_SCHEMA)
    tasks = [SplitTask(index, split, request, SAMPLE_SIZE, spec) for index, split in enumerate(splits)]
    results = [counts for _, counts in count_splits(tasks, Resources(str(directory), 2, 1 << 20))]
    paths = [path for result in results for path in result.segments]
    return paths, RowStatistics.merge([result.row_statistics for result in results])


def read_counts(segment_sum, hash_range=ALL_HASHES):
    """Return the counts by (label, term)."""
    entries = {}
    for counts in map(segment_sum.read, segment_sum.plan_read_ranges(hash_range)):
        assert (counts.hashes[1:] > counts.hashes[:-1]).all()
        terms = counts.repeat_per_entry(np.array(counts.texts.to_list(), object))
        for class_index, term, count in zip(counts.classes, terms, counts.counts, strict=True):
            entries[segment_sum.labels[class_index], term] = count
    return entries


def compute_expected_counts(rows):
    return Counter((label, word) for label, text in rows for word in text.split())


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(segments, "BLOCK_ENTRIES", 300)
    monkeypatch.setattr(segments, "CHUNK_ENTRIES", 1000)


@pytest.mark.parametrize(("seed", "class_count"), [(0, 2), (1, 70), (2, 5000)])
def test_segments_sum_to_expected_counts(tmp_path, seed, class_count):
    rows = generate_documents(seed, 3000, class_count, terms=30_000)
    paths, statistics = count_rows(tmp_path, "data", rows, split_bytes=40_000)
    assert len(paths) > 2
    assert read_counts(open_segment_sum(paths)) == compute_expected_counts(rows)
    assert statistics.class_counts == Counter(label for label, _ in rows)


def test_full_counter_spills_to_segments(tmp_path):
    rows = generate_documents(3, 12_000, words=50, terms=5000)
    paths, _ = count_rows(tmp_path, "data", rows)
    assert len(paths) > 2
    assert read_counts(open_segment_sum(paths)) == compute_expected_counts(rows)


def test_subtraction_removes_entries_and_terms(tmp_path):
    kept_rows = generate_documents(4, 500)
    removed_rows = generate_documents(5, 500, classes=9, terms=5000)
    added, _ = count_rows(tmp_path, "all", kept_rows + removed_rows)
    subtracted, _ = count_rows(tmp_path, "removed", removed_rows)
    difference = SegmentSum(
        [*map(Segment, added), *(Segment(path, -1) for path in subtracted)],
        sorted({label for label, _ in kept_rows}),
    )
    expected = compute_expected_counts(kept_rows)
    assert read_counts(difference) == expected
    assert len(difference.read()) == len({word for _, word in expected})


@pytest.mark.parametrize(("fan_in", "expected_sizes"), [(3, [1, 1]), (4, [2, 2])])
def test_segments_are_merged_down_to_fan_in_limit(tmp_path, monkeypatch, fan_in, expected_sizes):
    monkeypatch.setattr(segments, "MAX_FAN_IN", fan_in)
    rows = generate_documents(6, 2000)
    added, _ = count_rows(tmp_path, "all", rows, 10_000)
    subtracted, _ = count_rows(tmp_path, "removed", rows[:700], 8000)
    actual = {}
    for hash_range in ALL_HASHES.split(3):
        groups = open_with_bounded_fan_in(
            [(added, 1), (subtracted, -1)],
            hash_range,
            temporary_directory=str(tmp_path / "merged"),
            thread_count=2,
            memory_bytes=1 << 20,
        )
        assert sum(map(len, groups)) <= fan_in
        assert list(map(len, groups)) == expected_sizes
        actual |= read_counts(SegmentSum(groups[0] + groups[1]), hash_range)
    assert actual == compute_expected_counts(rows[700:])


def test_sample_is_independent_of_row_order_and_splits(tmp_path):
    rows = generate_documents(7, 5000) + [("rare", "unique text")] * 3 + generate_documents(7, 1000)
    variants = [("a", rows, 1 << 30), ("b", sorted(rows), 9000), ("c", rows[::-1], 50_000)]
    samples = [
        read_sample(count_rows(tmp_path, name, ordered_rows, split_bytes)[1].sample_paths, SAMPLE_SIZE)
        for name, ordered_rows, split_bytes in variants
    ]
    contents = [
        list(
            zip(
                sample.rows.labels.to_list(),
                sample.rows.text[0].to_list(),
                sample.duplicate_counts,
                strict=True,
            )
        )
        for sample in samples
    ]
    assert contents[0] == contents[1] == contents[2]
    assert samples[0].is_uniform.sum() == SAMPLE_SIZE.max_rows
    assert ("rare", "unique text", 3) in contents[0]
    assert all(count == rows.count((label, text)) for label, text, count in contents[0])
