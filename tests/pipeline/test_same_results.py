import gzip
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nbayes
from nbayes.config.settings import Settings
from nbayes.counts import numeric, sample
from nbayes.counts.sample import SampleSize
from nbayes.output import formatter
from nbayes.pipeline.context import RunContext, cache_stage_result, open_prediction_context
from nbayes.pipeline.prediction.plan import plan_prediction
from nbayes.pipeline.prediction.run import predict
from nbayes.pipeline.prediction.score import run_scoring_pass
from nbayes.pipeline.training.count import count_classes
from nbayes.pipeline.training.plan import plan_training
from nbayes.readers import split_reader
from nbayes.runners import local
from tests.support import (
    export_counts,
    generate_documents,
    predict_rows,
    read_jsonl,
    run_training_task,
    write_tsv,
)


@pytest.mark.parametrize("method", ["multinomial", "complement", "bernoulli", "auto"])
@pytest.mark.usefixtures("any_pass_count")
def test_results_are_independent_of_shards_splits_threads_and_order(tmp_path, monkeypatch, method):
    rows = generate_documents(0, 3000, 9, signal=0.1)
    test_path = write_tsv(tmp_path / "test.tsv", generate_documents(1, 500, 9, signal=0.1))
    nbayes.train(
        write_tsv(tmp_path / "all.tsv", rows), tmp_path / "plain", method=method, shards=1, threads=1
    )
    expected = predict_rows(test_path, tmp_path / "plain", top=4, threads=1)

    monkeypatch.setattr(local, "MIN_SPLIT_BYTES", 1000)
    monkeypatch.setattr(local.LocalRunner, "get_hash_range_count", lambda *_: 3)
    compressed = tmp_path / "first.tsv.gz"
    compressed.write_bytes(gzip.compress(write_tsv(tmp_path / "first.tsv", rows[:700]).read_bytes()))
    files = [write_tsv(tmp_path / "rest.tsv", rows[:699:-1]), compressed]
    nbayes.train(files, tmp_path / "split", method=method, shards=4, threads=7, memory="1MB")
    assert predict_rows(test_path, tmp_path / "split", top=4, threads=5) == expected
    assert export_counts(tmp_path / "split") == export_counts(tmp_path / "plain")
    assert [row["id"] for row in expected] == [f"{test_path}:{line}" for line in range(1, 501)]


COUNT_TASKS = ("ClassPrior", "ConditionalProbability")


def plan_unjoined_prediction(data, directory, settings):
    """Return a context and its plan, with a pass for each shard and results cached on disk, as in Airflow."""
    output = str(directory / "out.jsonl")
    context = open_prediction_context(data, directory / "m", output, settings, "the run")
    return context, cache_stage_result(plan_prediction)(context, output, False)


@pytest.mark.parametrize(("first", "second"), [COUNT_TASKS, COUNT_TASKS[::-1]])
def test_stages_run_in_any_process_in_any_order_and_repeatedly(tmp_path, first, second):
    data = write_tsv(tmp_path / "data.tsv", generate_documents(2, 500))
    settings = Settings(method="multinomial", shards=3)
    nbayes.train(data, tmp_path / "plain", method="multinomial")

    def create_context():
        return RunContext("train", data, tmp_path / "m", settings, "manual__2030-01-01T00:00+00:00")

    for task_ids in ([first, second, first, "gate", "build_dictionary"], [second, "gate"]):
        for task_id in task_ids:
            run_training_task(create_context(), task_id)
        create_context().close()
    assert [version["status"] for version in nbayes.list_versions(tmp_path / "m")] == ["current"]

    for pass_index in (2, 0, 2):
        run_scoring_pass(*plan_unjoined_prediction(data, tmp_path, settings), pass_index)
    predict(*plan_unjoined_prediction(data, tmp_path, settings))
    plan_unjoined_prediction(data, tmp_path, settings)[0].close()
    assert read_jsonl(tmp_path / "out.jsonl") == predict_rows(data, tmp_path / "plain")
    assert not list((tmp_path / "m" / "work").iterdir())


def test_parallel_count_tasks_read_the_input_once(tmp_path, monkeypatch):
    data = write_tsv(tmp_path / "data.tsv", generate_documents(2, 500))
    contexts = [RunContext("train", data, tmp_path / "m", Settings(), "the run") for _ in COUNT_TASKS]
    run_training_task(contexts[0], "plan_training")
    run_job = local.LocalRunner.run
    split_counts = []

    def run_job_slowly(runner, job, job_context, tasks, *arguments):
        split_counts.append((job.__name__, len(tasks[0].splits)))
        time.sleep(0.3)  # so that the other task starts meanwhile
        return run_job(runner, job, job_context, tasks, *arguments)

    monkeypatch.setattr(local.LocalRunner, "run", run_job_slowly)
    with ThreadPoolExecutor() as pool:
        list(pool.map(run_training_task, contexts, COUNT_TASKS))
    assert split_counts == [("ClassPrior", 1), ("ConditionalProbability", 0)]


@pytest.mark.parametrize("method", ["gaussian", "auto"])
def test_table_results_are_independent_of_batch_sizes_and_passes(tmp_path, monkeypatch, method):
    random = np.random.default_rng(0)
    labels = random.integers(0, 4, 2000)
    frame = pd.DataFrame({f"n{column}": random.normal(labels / 4, 1) for column in range(12)})
    frame = frame.assign(colour=[f"c{value}" for value in labels + random.poisson(1, 2000)], label=labels)
    frame = frame.astype(object).mask(random.random(frame.shape) < 0.05)
    frame.loc[[7, 1500], "n3"] = "neither"
    frame.to_csv(data := tmp_path / "data.csv", index=False)
    nbayes.train(data, tmp_path / "plain", method=method)
    expected = predict_rows(data, tmp_path / "plain", top=3, explain=True)

    monkeypatch.setattr(split_reader, "BATCH_CELLS", 2000)
    monkeypatch.setattr(formatter, "MAX_RESULTS", 1000)
    monkeypatch.setattr(sample, "MAX_PENDING_SIZE", SampleSize(max_rows=300, max_bytes=1 << 20))
    monkeypatch.setattr(numeric, "BYTES_PER_CELL", 200)
    nbayes.train(data, tmp_path / "split", method=method, shards=3, memory="1MB")
    assert predict_rows(data, tmp_path / "split", top=3, explain=True) == expected
    assert export_counts(tmp_path / "split") == export_counts(tmp_path / "plain")
    assert [index for index, row in enumerate(expected) if row["prediction"] is None] == [7, 1500]


def test_later_passes_read_neither_input_nor_vocabulary(tmp_path):
    data = write_tsv(tmp_path / "data.tsv", generate_documents(5, 500))
    nbayes.train(data, tmp_path / "m", method="multinomial", shards=3)
    expected = predict_rows(data, tmp_path / "m")
    context, plan = plan_unjoined_prediction(data, tmp_path, Settings())
    run_scoring_pass(context, plan, 0)
    data.unlink()
    Path(context.registry.get_version().dictionary_files.vocabulary).unlink()
    predict(context, plan)
    assert read_jsonl(tmp_path / "out.jsonl") == expected


def test_later_passes_read_input_if_encoded_rows_exceed_budget(tmp_path):
    rows = generate_documents(6, 100, words=60)
    nbayes.train(write_tsv(tmp_path / "data.tsv", rows), tmp_path / "m", method="multinomial", shards=2)
    compressed = tmp_path / "many.tsv.gz"
    compressed.write_bytes(gzip.compress((tmp_path / "data.tsv").read_bytes() * 100))
    context, plan = plan_unjoined_prediction(compressed, tmp_path, Settings(memory="1MB"))
    assert plan.max_encoded_ratio
    assert [scores.encoded_path for scores in run_scoring_pass(context, plan, 0)] == [None]
    predict(context, plan)
    assert read_jsonl(tmp_path / "out.jsonl") == predict_rows(compressed, tmp_path / "m")


def test_memory_budget_determines_shard_count(tmp_path):
    data = write_tsv(tmp_path / "data.tsv", generate_documents(3, 6000, 12, terms=10**6, words=40))
    for name, memory in (("small", "1MB"), ("large", "1GB")):
        nbayes.train(data, tmp_path / name, method="multinomial", memory=memory)
    assert nbayes.inspect(tmp_path / "small")["shards"] > nbayes.inspect(tmp_path / "large")["shards"] == 1


def test_held_out_accuracy_equals_that_of_model_without_those_rows(tmp_path):
    rows = generate_documents(4, 1500, 6, signal=0.1)
    for method in ("multinomial", "complement", "bernoulli"):
        data = write_tsv(tmp_path / "all.tsv", rows + rows[:300])
        context = RunContext("train", data, tmp_path / method, Settings(method=method), "the run")
        run_training_task(context, "gate")
        training_sample = count_classes(context, plan_training(context)).sample
        fold = training_sample[training_sample.is_held_out].rows
        held_out = list(zip(fold.labels.to_list(), fold.text[0].to_list(), strict=True))
        rest = [row for row in rows + rows[:300] if row[1] not in fold.text[0].to_list()]
        nbayes.train(write_tsv(tmp_path / "rest.tsv", rest), tmp_path / f"{method}-rest", method=method)
        expected = nbayes.evaluate(write_tsv(tmp_path / "fold.tsv", held_out), tmp_path / f"{method}-rest")
        metrics = context.registry.get_version().manifest.metrics
        assert (metrics.accuracy, metrics.calibration_error) == pytest.approx(
            (expected["accuracy"], expected["calibration_error"]), abs=1e-5
        )
