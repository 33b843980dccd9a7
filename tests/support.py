"""Seeded test data, and helpers that train and predict on it."""

import csv
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nbayes
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.pipeline.run import PipelineRun, run_pipeline, run_task

ROOT = Path(__file__).parent.parent
PUBLIC_DATA = ROOT.parent / "shared" / "data"


def get_public_dataset_path(relative):
    path = PUBLIC_DATA / relative
    if not path.exists():
        pytest.skip(f"the public data set {relative} is not in ../shared/data")
    return path


def generate_documents(seed, rows, classes=5, terms=400, words=12, signal=0.4, first_class=0):
    """Return (label, text) tuples, in which each class favours different words."""
    generator = np.random.default_rng(seed)
    documents = []
    for label in first_class + (classes * generator.random(rows) ** 1.5).astype(int):
        ranks = (terms ** generator.random(1 + generator.poisson(words))).astype(int)
        ranks += (generator.random(len(ranks)) < signal) * (terms + 31 * label)
        documents.append((f"c{label}", " ".join(f"w{rank}" for rank in ranks)))
    return documents


def write_tsv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{label}\t{text}\n" for label, text in rows), encoding="utf-8")
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def predict_rows(data, model, **settings):
    output = Path(f"{model}-predictions.jsonl")
    nbayes.predict(data, model, output, **settings)
    return read_jsonl(output)


def export_counts(model):
    directory = Path(f"{model}-export")
    nbayes.export(model, directory)
    return {path.name: path.read_text(encoding="utf-8") for path in directory.iterdir()}


def build_command(*arguments):
    return [sys.executable, "-m", "nbayes", *map(str, arguments)]


def run_cli(*arguments, **options):
    process = subprocess.run(
        build_command(*arguments), capture_output=True, text=True, timeout=300, **options
    )
    assert "Traceback" not in process.stderr, process.stderr
    return process


def run_without_privileges(arguments):
    """Run a command that is subject to file permissions even when the tests run as root."""
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    return subprocess.run([*prefix, *arguments], capture_output=True, text=True, timeout=300)


def write_config(directory, name="mail", **keys):
    """Write a pipeline config with training data and an empty inbox, and return its path."""
    if "data" not in keys:
        write_tsv(directory / "labelled" / "0.tsv", generate_documents(0, 300))
    (directory / "new").mkdir(exist_ok=True)
    keys = {
        "data": "labelled",
        "model": "m",
        "predict": "new",
        "output": "out",
        "method": "multinomial",
    } | keys
    (directory / f"{name}.toml").write_text("".join(f"{key} = {json.dumps(keys[key])}\n" for key in keys))
    return directory / f"{name}.toml"


def run_training_task(context, task_id):
    """Run one training task's stage in `context`, as Airflow does, and return the PipelineRun."""
    run = PipelineRun(context)
    run_task(run, task_id)
    run.raise_error()
    return run


def run_config(file, action="both"):
    """Do what `nbayes run` does, in this process."""
    run_pipeline(PipelineConfig.read(file), action).raise_error()


def snapshot_directory(directory):
    """Return every file's content and every symbolic link's target, by path."""
    return {
        path: os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in directory.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def shuffle_labels(rows):
    labels = [label for label, _ in rows]
    random.Random(0).shuffle(labels)
    return [(label, text) for label, (_, text) in zip(labels, rows, strict=True)]


def write_csv(path, rows):
    """Write a list of dicts as CSV."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def generate_tickets(seed, rows=200, **options):
    """Return the rows of a ticket export, with IDs that are unique to `seed`."""
    return [
        {"id": f"T{seed}-{index}", "body": text, "channel": "abc"[len(text) % 3], "label": label}
        for index, (label, text) in enumerate(generate_documents(seed, rows, **options))
    ]


def drop_columns(rows, *columns):
    return [{name: row[name] for name in row if name not in columns} for row in rows]
