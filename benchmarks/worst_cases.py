"""Workloads that could be slow, each compared with a simpler baseline of the same size."""

import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

from benchmarks.harness import (
    MB,
    MODEL,
    OUTPUT,
    WORK_DIRECTORY,
    Timing,
    format_slowdown,
    get_or_create,
    print_table,
    remove_paths,
    time_prediction,
    time_repeatedly,
    time_training,
)
from benchmarks.tables import TableDataset
from benchmarks.zipf import DEFAULT_DATASET, ZipfDataset

DOCUMENT_COUNT = 100_000


def compare_with_baselines() -> None:
    rows = []

    def add_row(workload: str, timing: Timing, baseline_name: str, baseline: Timing, limit: float) -> None:
        rows.append((workload, timing, baseline_name, baseline, format_slowdown(timing, baseline, limit)))

    dataset = replace(DEFAULT_DATASET, class_count=32)
    sharded = _train_then_time_prediction(dataset, 100 * MB, "--shards", 32)
    unsharded = _train_then_time_prediction(dataset, 100 * MB, "--shards", 1)
    add_row("predict 100 MB, 32 shards", sharded, "one shard", unsharded, limit=2)

    dataset = replace(DEFAULT_DATASET, class_count=20_000)
    few_classes = _train_then_time_prediction(DEFAULT_DATASET, 10 * MB)
    many_classes = _train_then_time_prediction(dataset, 10 * MB)
    add_row("predict 10 MB, 20,000 classes", many_classes, "20 classes", few_classes, limit=2)

    test_path = replace(dataset, byte_count=MB, seed=1).get_path()
    by_top = {top: time_prediction(test_path, "--top", top) for top in (100, 1000, 20_000)}
    add_row("predict 1 MB, --top 1000", by_top[1000], "--top 100", by_top[100], limit=10)
    add_row("predict 1 MB, --top 20000", by_top[20_000], "--top 1000", by_top[1000], limit=20)

    chinese = time_training(replace(DEFAULT_DATASET, script="chinese").get_path())
    add_row(
        "train 100 MB of Chinese", chinese, "English", time_training(DEFAULT_DATASET.get_path()), limit=1.5
    )

    wide = time_training(TableDataset(20_000, 1000, "numeric").get_path())
    tall = time_training(TableDataset(1_000_000, 20, "numeric").get_path())
    add_row("train 20,000 × 1,000 numbers", wide, "1,000,000 × 20", tall, limit=1.5)

    directory = get_or_create(WORK_DIRECTORY / f"documents-{DOCUMENT_COUNT}", _write_documents)
    cat = time_repeatedly(["sh", "-c", 'find "$0" -type f -print0 | xargs -0 cat >/dev/null', directory])
    add_row(f"train {DOCUMENT_COUNT:,} files", time_training(directory), "cat", cat, limit=3)

    imports = time_repeatedly([sys.executable, "-c", "import numpy, numba"])
    tiny = _train_then_time_prediction(ZipfDataset(10_000), 10_000)
    add_row("predict 10 kB", tiny, "importing NumPy and Numba", imports, limit=1.3)

    remove_paths(MODEL, OUTPUT)
    print_table("Beside the plain case", ("Work", "Figures", "Beside", "Its figures", "Time"), rows)


def _train_then_time_prediction(
    dataset: ZipfDataset, test_byte_count: int, *training_options: object
) -> Timing:
    time_training(dataset.get_path(), *training_options, repeat_count=1)
    return time_prediction(replace(dataset, byte_count=test_byte_count, seed=1).get_path())


def _write_documents(directory: Path) -> None:
    """Write one file per document, in one subdirectory per class."""
    with DEFAULT_DATASET.get_path().open("rb") as lines:
        for index, line in enumerate(islice(lines, DOCUMENT_COUNT)):
            label, _, text = line.partition(b"\t")
            class_directory = directory / label.decode()
            class_directory.mkdir(parents=True, exist_ok=True)
            (class_directory / f"{index}.txt").write_bytes(text)
