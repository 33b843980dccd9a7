"""Data larger than the memory budget: `python -m benchmarks.scale [budget] [largest] [incremental]`."""

import json
import math
import random
import re
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import duckdb

from benchmarks.harness import (
    GB,
    MB,
    MODEL,
    MULTINOMIAL,
    OUTPUT,
    Timing,
    make_nbayes_command,
    print_table,
    remove_paths,
    time_command,
)
from benchmarks.incremental import time_incremental_training
from benchmarks.zipf import ZipfDataset
from nbayes.config.setting_values import parse_size

OVERHEAD_BYTES = 350 * MB
HEADINGS = "Work", "Whole process", "Within the budget + 350 MB", "Terms", "Pairs", "Shards", "Dictionary"
# Words of no sampled row are counted without their class: they only add to the vocabulary's size.
COUNT_WORDS_QUERY = """
    CREATE TABLE counts AS
    SELECT word, CASE WHEN sampled.word NOT NULL THEN label END AS label, count(*) AS n
    FROM (SELECT label, unnest(string_split(text, ' ')) AS word FROM data)
    LEFT JOIN (SELECT unnest(?) AS word) AS sampled USING (word)
    GROUP BY 1, 2
"""


def check_memory_budget() -> None:
    dataset = ZipfDataset(GB, class_count=2000)
    train_path = dataset.get_path()
    test_path = replace(dataset, byte_count=10 * MB, seed=1).get_path()
    rows = []
    for method in ("multinomial", "auto"):
        rows.append(_time_training(f"train 1 GB, {method}", train_path, "256MB", "--method", method)[1])
        rows.append(_time_prediction("predict 10 MB", test_path, "256MB"))
        bounded_predictions = OUTPUT.read_bytes()
        _time_training("", train_path, "8GB", "--method", method)
        _time_prediction("", test_path, "8GB")
        if OUTPUT.read_bytes() != bounded_predictions:
            sys.exit(f"With method={method}, the predictions depend on the memory budget.")
    remove_paths(MODEL, OUTPUT)
    print_table("2,000 classes under --memory 256MB, with the same predictions as under 8GB", HEADINGS, rows)


def time_largest_dataset() -> None:
    dataset = ZipfDataset(10 * GB, class_count=100, term_count=40_000_000)
    small_path = replace(dataset, byte_count=GB).get_path()
    large_path = dataset.get_path()
    test_path = replace(dataset, byte_count=100 * MB, seed=1).get_path()
    try:
        small, small_row = _time_training("train 1 GB", small_path, "2GB", *MULTINOMIAL)
        large, large_row = _time_training("train 10 GB", large_path, "2GB", *MULTINOMIAL)
        prediction_row = _time_prediction("predict 100 MB", test_path, "2GB")
        print_table("100 classes under --memory 2GB", HEADINGS, [small_row, large_row, prediction_row])
        print(f"\nTime per byte is {large.seconds / small.seconds / 10:.2f}× that at 1 GB (at most 1.5×).")
        segment_bytes = sum(path.stat().st_size for path in MODEL.glob("counts/*.segment"))
        totals_bytes = sum(path.stat().st_size for path in MODEL.glob("versions/*/totals-*"))
        print(
            f"Its segments take {segment_bytes / MB:,.0f} MB, and its totals {totals_bytes / MB:,.0f} MB.",
            flush=True,
        )
        _verify_with_duckdb(large_path, test_path)
    finally:
        remove_paths(MODEL, OUTPUT, small_path, large_path, test_path)


def _time_training(title: str, data: Path, memory: str, *options: str) -> tuple[Timing, tuple]:
    remove_paths(MODEL)
    timing = time_command(
        make_nbayes_command("-v", "train", data, "--model", MODEL, "--memory", memory, *options)
    )
    sizes = json.loads(
        time_command(make_nbayes_command("inspect", "--model", MODEL, "--terms", 0, "--json")).stdout
    )
    dictionary_bytes = sizes["vocabulary_bytes"] + sum(shard["bytes"] for shard in sizes["shard_sizes"])
    counts = (f"{sizes[name]:,}" for name in ("terms", "pairs", "shards"))
    _print_job_times(title, timing)
    return timing, (
        title,
        timing,
        _format_budget_check(timing, memory),
        *counts,
        f"{dictionary_bytes / MB:,.0f} MB",
    )


def _time_prediction(title: str, data: Path, memory: str) -> tuple:
    timing = time_command(
        make_nbayes_command("-v", "predict", data, "--model", MODEL, "--output", OUTPUT, "--memory", memory)
    )
    _print_job_times(title, timing)
    return title, timing, _format_budget_check(timing, memory), "", "", "", ""


def _print_job_times(title: str, timing: Timing) -> None:
    seconds_by_job: Counter[str] = Counter()
    for job, seconds in re.findall(r"^(\w+): ([\d.]+) s$", timing.stderr, re.MULTILINE):
        seconds_by_job[job] += float(seconds)
    if title:
        print(
            f"\n{title}:",
            ", ".join(f"{job} {seconds:.1f} s" for job, seconds in seconds_by_job.items()),
            flush=True,
        )


def _format_budget_check(timing: Timing, memory: str) -> str:
    return "yes" if timing.peak_bytes <= parse_size(memory) + OVERHEAD_BYTES else "no: missed"


def _verify_with_duckdb(train_path: Path, test_path: Path, sample_size: int = 200) -> None:
    """Check a sample of OUTPUT against multinomial Naive Bayes on DuckDB's counts of `train_path`."""
    lines = test_path.read_text().splitlines()
    predictions = OUTPUT.read_text().splitlines()
    sample = {
        row: lines[row].split("\t")[1].split()
        for row in random.Random(0).sample(range(len(lines)), sample_size)
    }
    duckdb.read_csv(
        str(train_path), sep="\t", header=False, quotechar="", names=["label", "text"]
    ).create_view("data")
    duckdb.execute(COUNT_WORDS_QUERY, [sorted({word for words in sample.values() for word in words})])
    classes = duckdb.sql(
        "SELECT label, count(*), sum(len(string_split(text, ' '))) FROM data GROUP BY 1"
    ).fetchall()
    ((vocabulary_size,),) = duckdb.sql("SELECT count(DISTINCT word) FROM counts").fetchall()
    counts = {
        (word, label): count
        for word, label, count in duckdb.sql("FROM counts WHERE label NOT NULL").fetchall()
    }
    vocabulary = {word for word, _ in counts}
    max_error = 0.0
    for row, words in sample.items():
        scores = {}
        for label, document_count, word_count in classes:
            likelihoods = (
                (counts.get((word, label), 0) + 1) / (word_count + vocabulary_size)
                for word in words
                if word in vocabulary
            )
            scores[label] = math.log(document_count) + sum(map(math.log, likelihoods))
        expected_label = max(scores, key=scores.__getitem__)
        expected_probability = 1 / sum(math.exp(score - scores[expected_label]) for score in scores.values())
        actual = json.loads(predictions[row])
        error = abs(actual["probability"] - expected_probability)
        if actual["prediction"] != expected_label or error > 1e-4:
            sys.exit(f"Row {row + 1}: expected {expected_label}, got {actual}.")
        max_error = max(max_error, error)
    print(f"{sample_size} sampled rows agree with DuckDB in class, and in probability to {max_error:.0e}.")


BENCHMARKS = {
    "budget": check_memory_budget,
    "largest": time_largest_dataset,
    "incremental": lambda: time_incremental_training(10 * GB, target_speedup=8, repeat_count=1),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
