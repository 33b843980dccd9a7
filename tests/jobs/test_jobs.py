"""Each job in isolation, through the local runner."""

from collections import Counter

import msgspec
import numpy as np
import pytest
import xxhash

import nbayes
from nbayes.config.settings import Settings
from nbayes.counts.sample import SampleSize, read_sample
from nbayes.counts.segments import open_segment_sum
from nbayes.counts.split_counter import SplitCounts, SplitTask
from nbayes.counts.statistics import CountStatistics
from nbayes.counts.totals import SegmentPaths, TotalsPart
from nbayes.features.terms import FeatureSpec
from nbayes.jobs.base import SPLIT_KEY
from nbayes.jobs.build_dictionary import BuildContext, BuildDictionary
from nbayes.jobs.checksums import Checksums
from nbayes.jobs.class_prior import CLASS_KEY, ClassPrior, ClassTask
from nbayes.jobs.combiner import CombineContext, Combiner, OutputPart
from nbayes.jobs.conditional_probability import TERMS_KEY, ConditionalProbability, CountContext, CountTask
from nbayes.jobs.predict_probability import PredictProbability
from nbayes.jobs.row_keys import RowKeys
from nbayes.jobs.scoring_pass import ScoringContext, ShardResult, SplitScores
from nbayes.jobs.select_terms import SelectTerms, TermSelection
from nbayes.model.dictionary.files import VOCABULARY_FILE, DictionaryFiles, format_shard_name
from nbayes.model.methods.base import Hyperparameters
from nbayes.model.methods.factory import create_method
from nbayes.model.methods.training_statistics import TrainingStatistics
from nbayes.native.strings import StringArray
from nbayes.output.formatter import OutputColumns
from nbayes.readers.discovery import discover_files
from nbayes.readers.inference.schema import infer_schema
from nbayes.readers.partitioning import plan_partitions
from nbayes.registry.model_registry import ModelRegistry
from nbayes.runners.local import LocalRunner
from nbayes.schema.batch import Rows
from nbayes.schema.definition import PLAIN_TEXT_SCHEMA, ColumnRequest
from nbayes.scoring.dictionary import Dictionary
from nbayes.storage.blocks import BlockFile, write_block
from tests.support import generate_documents, read_jsonl, write_tsv

SPEC = FeatureSpec(PLAIN_TEXT_SCHEMA)
LABELLED_REQUEST = ColumnRequest(PLAIN_TEXT_SCHEMA, labelled=True)
SAMPLE_SIZE = SampleSize(max_rows=1000, max_bytes=1 << 20)
ROWS = generate_documents(0, 300)
TINY_ROWS = [("a", "x x y"), ("a", "x"), ("b", "y z")]
# For "x z", the joint probabilities of a and b are 2/3 · 4/7 · 1/7 and 1/3 · 1/5 · 2/5.
PROBABILITY_OF_A = (8 / 147) / (8 / 147 + 2 / 75)


@pytest.fixture
def run_job(tmp_path):
    return LocalRunner(Settings(threads=2), str(tmp_path / "work")).run


def plan_splits(path):
    partitions = plan_partitions(discover_files([str(path)]), Settings(), 4000)
    return [split for partition in partitions for split in partition.splits]


def create_split_tasks(path, sample=None, spec=None):
    return [
        SplitTask(index, split, LABELLED_REQUEST, sample, spec)
        for index, split in enumerate(plan_splits(path))
    ]


def get_values(output, key_prefix, value_type):
    return [msgspec.convert(value, value_type) for key, value in sorted(output) if key[0] == key_prefix]


def read_counts(paths):
    total = open_segment_sum(paths)
    counts = total.read()
    terms = counts.repeat_per_entry(np.array(counts.texts.to_list(), object))
    entries = zip(counts.classes, terms, counts.counts, strict=True)
    return {(total.labels[class_index], term): count for class_index, term, count in entries}


def compute_expected_counts(rows):
    return Counter((label, word) for label, text in rows for word in text.split())


def compute_totals(run_job, path, range_count):
    output = run_job(
        ConditionalProbability,
        CountContext(SPEC, range_count, [], {}),
        [CountTask(create_split_tasks(path, spec=SPEC))],
    )
    return get_values(output, TERMS_KEY, TotalsPart)


def test_class_prior_adds_cached_counts_to_labels_read(tmp_path, run_job):
    data = write_tsv(tmp_path / "data.tsv", [*ROWS, ("", "unlabelled")])
    data.write_bytes(data.read_bytes() + b"c0\t\xff\n")
    tasks = create_split_tasks(data, SAMPLE_SIZE)
    cached = {"c0": 1000, "old": 7}
    output = run_job(ClassPrior, None, [ClassTask(tasks[:2], cached), ClassTask(tasks[2:])])

    class_counts = {key[1]: row_count for key, row_count in output if key[0] == CLASS_KEY}
    assert class_counts == Counter(label for label, _ in ROWS) + Counter(cached)
    split_counts = get_values(output, SPLIT_KEY, SplitCounts)
    assert len(split_counts) == len(tasks) > 2
    assert (split_counts[-1].row_statistics.unlabelled, split_counts[-1].row_statistics.rejected_count) == (
        1,
        1,
    )
    sample = read_sample(
        [path for counts in split_counts for path in counts.row_statistics.sample_paths], SAMPLE_SIZE
    )
    assert set(zip(sample.rows.labels.to_list(), sample.rows.text[0].to_list(), strict=True)) == set(ROWS)
    assert not any(counts.segments for counts in split_counts)


def test_class_prior_counts_terms_when_given_spec(tmp_path, run_job):
    output = run_job(
        ClassPrior,
        None,
        [ClassTask(create_split_tasks(write_tsv(tmp_path / "data.tsv", ROWS), SAMPLE_SIZE, SPEC))],
    )
    split_counts = get_values(output, SPLIT_KEY, SplitCounts)
    assert read_counts(
        path for counts in split_counts for path in counts.segments
    ) == compute_expected_counts(ROWS)


def test_conditional_probability_counts_splits_into_ranges_of_terms(tmp_path, run_job):
    tasks = create_split_tasks(write_tsv(tmp_path / "data.tsv", ROWS), spec=SPEC)
    output = run_job(
        ConditionalProbability, CountContext(SPEC, 3, [], {}), [CountTask(tasks[:2]), CountTask(tasks[2:])]
    )

    parts = get_values(output, TERMS_KEY, TotalsPart)
    split_counts = get_values(output, SPLIT_KEY, SplitCounts)
    assert (len(parts), len(split_counts)) == (3, len(tasks))
    assert read_counts(part.segment_path for part in parts) == compute_expected_counts(ROWS)
    assert read_counts(
        path for counts in split_counts for path in counts.segments
    ) == compute_expected_counts(ROWS)
    for part in parts:
        hashes = open_segment_sum([part.segment_path]).read().hashes.tolist()
        assert part.hash_range.low <= min(hashes) <= max(hashes) < part.hash_range.high


def test_conditional_probability_adds_and_subtracts_cached_segments(tmp_path, run_job):
    removed_rows = generate_documents(1, 50, 2, first_class=4)
    new_rows = generate_documents(2, 50, 2, first_class=7)
    (stored_part,) = compute_totals(run_job, write_tsv(tmp_path / "before.tsv", ROWS + removed_rows), 1)
    (subtracted_part,) = compute_totals(run_job, write_tsv(tmp_path / "removed.tsv", removed_rows), 1)
    cached = SegmentPaths([], [stored_part.segment_path], [subtracted_part.segment_path])
    task = CountTask(create_split_tasks(write_tsv(tmp_path / "new.tsv", new_rows), spec=SPEC), cached)
    output = run_job(
        ConditionalProbability, CountContext(SPEC, 1, sorted({label for label, _ in ROWS}), {}), [task]
    )
    assert read_counts(
        part.segment_path for part in get_values(output, TERMS_KEY, TotalsPart)
    ) == compute_expected_counts(ROWS + new_rows)


def test_select_terms_keeps_only_requested_terms(tmp_path, run_job):
    parts = compute_totals(run_job, write_tsv(tmp_path / "data.tsv", ROWS), 2)
    totals = open_segment_sum(part.segment_path for part in parts).read()
    write_block(hashes_path := f"{tmp_path}/hashes", {"fingerprints": totals.hashes[::7].copy()})
    words = totals.texts.to_list()[::7]
    selected = read_counts(path for _, path in run_job(SelectTerms, TermSelection(hashes_path), parts))
    assert selected == {
        (label, word): count
        for (label, word), count in compute_expected_counts(ROWS).items()
        if word in words
    }


def test_build_dictionary_turns_ranges_of_terms_into_shards_of_classes(tmp_path, run_job):
    parts = compute_totals(run_job, write_tsv(tmp_path / "data.tsv", TINY_ROWS), 2)
    labels = ["a", "b"]
    statistics = CountStatistics.merge([CountStatistics.read(part.statistics_path, labels) for part in parts])
    statistics.write(statistics_path := f"{tmp_path}/statistics", labels)
    hyperparameters = Hyperparameters("multinomial", 1.0, Settings().prior, ())
    files = dict(
        run_job(
            BuildDictionary,
            BuildContext("one", SPEC, {"a": 2, "b": 1}, statistics_path, hyperparameters, [[1], [0]]),
            parts,
        )
    )
    assert files.keys() == {VOCABULARY_FILE, format_shard_name(0), format_shard_name(1)}

    method = create_method(TrainingStatistics(SPEC, labels, np.array([2, 1]), statistics), hyperparameters)
    method.compute_parameters().write(parameters := f"{tmp_path}/parameters", "one")
    dictionary_files = DictionaryFiles(
        parameters, files[VOCABULARY_FILE], (files[format_shard_name(0)], files[format_shard_name(1)])
    )
    rows = Rows.from_text(StringArray.from_list([""]), StringArray.from_list(["x z"]))
    ranking = Dictionary(dictionary_files).load().score(rows).ranking
    assert (ranking.classes[0, 0], 1 / ranking.normalizers[0]) == (0, pytest.approx(PROBABILITY_OF_A))


def test_predict_probability_scores_one_shard_and_the_combiner_joins_them(tmp_path, run_job):
    nbayes.train(write_tsv(tmp_path / "data.tsv", TINY_ROWS), tmp_path / "m", method="multinomial", shards=2)
    all_files = ModelRegistry(tmp_path / "m").get_version().dictionary_files
    columns = OutputColumns(2, (), 0.0, False)
    (split,) = plan_splits(write_tsv(tmp_path / "new.tsv", [("a", "x z"), ("a", "z z z")]))
    results = []
    for shard in (1, 0):
        files = DictionaryFiles(all_files.parameters, all_files.vocabulary, (all_files.shards[shard],))
        context = ScoringContext(files, shard, 2, LABELLED_REQUEST, columns, 1 << 20, False, 0, [], None, [])
        ((split_index, scores),) = run_job(PredictProbability, context, [[(5, split)]])
        scores = msgspec.convert(scores, SplitScores)
        assert (split_index, scores.row_counts, scores.rejected_counts) == (5, [2], [0])
        results.append((split_index, ShardResult(shard, scores.path)))
    results[-1][1].file_names = ["new"]

    ((split_index, part),) = run_job(
        Combiner, CombineContext(all_files.parameters, columns, "jsonl", False, {}), [results]
    )
    part = msgspec.convert(part, OutputPart)
    first, second = read_jsonl(tmp_path / part.path)
    assert (split_index, part.class_counts) == (5, [(0, 1), (1, 1)])
    assert [(row["id"], row["prediction"]) for row in (first, second)] == [("new:1", "a"), ("new:2", "b")]
    assert (first["probability"], first["probability_2"]) == pytest.approx(
        (PROBABILITY_OF_A, 1 - PROBABILITY_OF_A)
    )


def test_row_keys_are_equal_for_equal_keys_and_zero_for_missing_ones(tmp_path, run_job):
    (data := tmp_path / "data.csv").write_text("ticket,label,text\nT1,a,x y\nT2,b,y z\n,a,x z\nT1,b,z z\n")
    settings = Settings(latest_by="ticket")
    partitions = plan_partitions(discover_files([str(data)]), settings, 4000)
    request = ColumnRequest(infer_schema(partitions, settings)[0], True, optional=("ticket",))
    ((split_index, path),) = run_job(RowKeys, request, [[(3, partitions[0].splits[0])]])
    first, second, missing, repeated = BlockFile(path)[0]["keys"].tolist()
    assert (split_index, missing, repeated) == (3, 0, first)
    assert len({first, second, missing}) == 3


def test_checksums_hash_each_prefix_and_report_unreadable_file(tmp_path, run_job):
    existing_file = write_tsv(tmp_path / "existing.tsv", ROWS)
    deleted_file = write_tsv(tmp_path / "deleted.tsv", ROWS)
    content = existing_file.read_bytes()
    files = discover_files([str(existing_file), str(deleted_file)])
    deleted_file.unlink()
    checksums = dict(run_job(Checksums, None, [[(file, [100, len(content)]) for file in files]]))
    assert checksums[str(existing_file)] == [
        xxhash.xxh3_128_hexdigest(prefix) for prefix in (content[:100], content)
    ]
    assert "deleted.tsv" in checksums[str(deleted_file)]
