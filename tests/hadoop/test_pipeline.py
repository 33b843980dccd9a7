"""Training and prediction on YARN match the local runner's results."""

import math
import re

import pytest

import nbayes
from nbayes import storage
from nbayes.counts.sample import SampleSize
from tests.hadoop.support import (
    HADOOP_OPTIONS,
    format_jobconf_options,
    list_staged_files,
    read_content,
    read_learned_counts,
    read_output,
    write_dataset,
)
from tests.support import drop_columns, generate_tickets, predict_rows, read_jsonl, write_csv

# Everything on the cluster, with two mappers and two reducers.
DISTRIBUTED_JOBCONF = {
    "nbayes.driver.maxsize": 0,
    "mapreduce.input.fileinputformat.split.maxsize": 300_000,
    "mapreduce.job.reduces": 2,
}
# The first mapper and reducer are killed when all their files and output are written. The second mapper of
# the counting jobs hangs at that point, until Hadoop has had a duplicate attempt win.
FAULT_INJECTION_SCRIPT = """case $job:$attempt in
    SelectTerms:*) ;;
    *_000000_0) kill -9 $PPID ;;
    ClassPrior:*_m_000001_0 | ConditionalProbability:*_m_000001_0) sleep 300 ;;
esac"""


@pytest.mark.slow
def test_killed_and_duplicate_attempts_change_nothing(tmp_path, directory, node, start_driver):
    data = write_dataset(tmp_path / "data")
    model = f"{directory}/模型 a,b"
    staged_before = list_staged_files()
    options = [
        *HADOOP_OPTIONS,
        *node.write_python(epilogue=FAULT_INJECTION_SCRIPT),
        *format_jobconf_options(DISTRIBUTED_JOBCONF | {"mapreduce.map.speculative": "true"}),
    ]
    log = read_output(start_driver("train", data, "--model", model, "--method", "multinomial", *options))
    log += read_output(
        start_driver("predict", data, "--model", model, "--output", tmp_path / "yarn", "--top", 2, *options)
    )

    nbayes.train(data, tmp_path / "local", method="multinomial")
    nbayes.predict(data, tmp_path / "local", tmp_path / "local.jsonl", top=2)
    assert read_learned_counts(model, tmp_path) == read_learned_counts(tmp_path / "local", tmp_path)
    assert "Used 11,976 rows and rejected 24" in log
    assert read_content(tmp_path / "yarn") == read_content(tmp_path / "local.jsonl")
    assert read_content(tmp_path / "yarn.rejected.jsonl") == read_content(
        tmp_path / "local.jsonl.rejected.jsonl"
    )
    names = sorted(file.name for file in (tmp_path / "yarn").iterdir())
    assert names == ["_SUCCESS", *(f"part-{index:05}.jsonl" for index in range(4))]

    assert node.list_attempts("ConditionalProbability") >= {"m0.1", "m1.1", "r0.1", "r1.0"}
    assert node.list_attempts("ClassPrior") >= {"m0.1", "m1.1", "r0.1"}
    assert node.list_attempts("SelectTerms") >= {"m0.0", "m1.0"}
    assert node.list_attempts("BuildDictionary") >= {"m0.1", "m1.0", "r0.1"}
    assert node.list_attempts("PredictProbability") >= {"m0.1", "m1.0"}
    assert node.list_attempts("Combiner") >= {"m0.1", "r0.1", "r1.0"}
    assert "compile" not in log
    assert list_staged_files() <= staged_before
    assert not storage.list_directory(f"{model}/work")


@pytest.mark.slow
def test_archive_runs_without_installation_or_compilation(tmp_path, directory, node, start_driver):
    archive = f"{directory}/nbayes.tar.gz"
    data = write_dataset(f"{directory}/data", row_count=600)
    read_output(start_driver("pack", archive))
    report = read_output(start_driver("doctor", "--archive", archive))  # whose job loads every kernel
    assert re.search(r"ok +Nodes .*/filecache/.*/bin/python", report)
    (node.directory / "getconf").write_text("#!/bin/sh\necho glibc 2.17")
    (node.directory / "getconf").chmod(0o755)
    python = node.write_python("PATH=$here:$PATH", interpreter="./nbayes-archive/python")
    assert "glibc is too old" in read_output(start_driver("doctor", "--archive", archive, *python), 1)

    nbayes.train(data, tmp_path / "model")
    nbayes.predict(data, tmp_path / "model", tmp_path / "local.csv", explain=True)
    options = ["--output", f"{directory}/yarn.csv", "--explain", *HADOOP_OPTIONS, "--archive", archive]
    log = read_output(start_driver("predict", data, "--model", tmp_path / "model", *options))
    assert read_content(f"{directory}/yarn.csv") == read_content(tmp_path / "local.csv")
    assert "compile" not in report + log


def test_label_overrides_renames_and_evaluation_match_local_runner(tmp_path, directory, start_driver):
    data = tmp_path / "data"
    rows = generate_tickets(0, 600)
    write_csv(data / "2030-01-01.csv", [row | {"label": "c0"} for row in rows[:60]] + rows[60:])
    write_csv(data / "2030-01-02.csv", drop_columns(rows[:40], "body", "channel"))
    write_csv(data / "2030-01-03.csv", rows[40:60])
    options = ["--model", f"{directory}/m", "--latest-by", "id", *HADOOP_OPTIONS]
    read_output(start_driver("train", data, "--method", "multinomial", "--rename", "c3=c1", *options))
    merged = [row | {"label": row["label"].replace("c3", "c1")} for row in rows]
    nbayes.train(write_csv(tmp_path / "right.csv", merged), tmp_path / "local", method="multinomial")
    assert (
        read_learned_counts(f"{directory}/m", tmp_path)[1:]
        == read_learned_counts(tmp_path / "local", tmp_path)[1:]
    )

    mixed = write_csv(tmp_path / "mixed.csv", rows[:100] + generate_tickets(1))
    result = nbayes.evaluate(mixed, f"{directory}/m", runner="hadoop")
    assert result["trained_on"] == 100
    assert result == nbayes.evaluate(mixed, f"{directory}/m")


@pytest.mark.slow
def test_weights_targets_levels_and_suspects_match_local_runner(tmp_path, directory, monkeypatch):
    monkeypatch.setattr("nbayes.model.dictionary.joining.MAX_JOINED_SHARDS", 1)
    rows = [
        row | {"label": f"{row['label'] < 'c2'}/{row['label']}", "w": index % 3 + 0.5}
        for index, row in enumerate(generate_tickets(0, 900))
    ]
    data = write_csv(tmp_path / "a.csv", rows)
    outputs = []
    settings = {"weight": "w", "levels": "/", "target_precision": 0.9, "target_recall": "False/c4=0.7"}
    for runner in ("hadoop", "local"):
        nbayes.train(data, model := f"{directory}/{runner}", shards=2, runner=runner, **settings)
        for command in (nbayes.predict, nbayes.suspects):
            command(data, model, tmp_path / "out.jsonl", runner=runner)
            outputs.append(read_content(tmp_path / "out.jsonl"))
    assert outputs[:2] == outputs[2:]
    assert all(outputs)


@pytest.mark.slow
def test_streamed_regression_matches_local_runner(tmp_path, directory, monkeypatch):
    monkeypatch.setattr("nbayes.tuning.tuner.TUNING_SAMPLE_SIZE", SampleSize(max_rows=500, max_bytes=1 << 20))
    monkeypatch.setattr("nbayes.tuning.auto.MIN_PILOT_LOSS_RATIO", 0)
    monkeypatch.setattr("nbayes.tuning.auto.MIN_PILOT_GAIN", -math.inf)
    rows = generate_tickets(0, 3000)
    write_csv(tmp_path / "data" / "resampled.csv", rows[:2700])
    test_data = write_csv(tmp_path / "data" / "cached.csv", rows[2700:])
    nbayes.train(tmp_path / "data", f"{directory}/m", runner="hadoop", jobconf=["nbayes.driver.maxsize=0"])
    nbayes.train(tmp_path / "data", tmp_path / "local")

    assert nbayes.inspect(f"{directory}/m")["choices"]["correction"] == "learned from 3,000 rows"
    nbayes.predict(test_data, f"{directory}/m", tmp_path / "yarn.jsonl")
    assert read_jsonl(tmp_path / "yarn.jsonl") == predict_rows(test_data, tmp_path / "local")


@pytest.mark.slow
def test_data_and_model_on_s3_match_local_runner(tmp_path, s3, s3_environment, node, start_driver):
    """The nodes have their own credentials, as with an instance profile."""
    export_credentials = "export " + " ".join(f"{name}={value}" for name, value in s3_environment.items())
    data = write_dataset(f"{s3}/data", row_count=600)
    options = [*HADOOP_OPTIONS, *node.write_python(prologue=export_credentials), "--model", f"{s3}/m"]
    read_output(start_driver("train", data, "--method", "multinomial", *options))
    read_output(start_driver("predict", data, "--output", f"{s3}/yarn.csv", *options))
    nbayes.train(data, tmp_path / "local", method="multinomial")
    nbayes.predict(data, tmp_path / "local", tmp_path / "local.csv")
    assert read_learned_counts(f"{s3}/m", tmp_path) == read_learned_counts(tmp_path / "local", tmp_path)
    assert read_content(f"{s3}/yarn.csv") == read_content(tmp_path / "local.csv")
