"""Every type of text, command and decision setting, timed to show the outliers."""

import os
import sys
import timeit
from dataclasses import replace

import nbayes
from benchmarks.harness import (
    MB,
    MODEL,
    MULTINOMIAL,
    OUTPUT,
    PUBLIC_DATA,
    WORK_DIRECTORY,
    make_nbayes_command,
    print_table,
    remove_paths,
    time_command,
    time_prediction,
    time_repeatedly,
    time_training,
)
from benchmarks.zipf import DEFAULT_DATASET, ZipfDataset

TEXT_TYPES = {
    "75 words, 20 classes": DEFAULT_DATASET,
    "3 words": replace(DEFAULT_DATASET, mean_word_count=3),
    "10,000 words": replace(DEFAULT_DATASET, mean_word_count=10_000),
    "Chinese": replace(DEFAULT_DATASET, script="chinese"),
    "Cyrillic": replace(DEFAULT_DATASET, script="cyrillic"),
    "2 classes": replace(DEFAULT_DATASET, class_count=2),
    "2,000 classes": replace(DEFAULT_DATASET, class_count=2000),
    "20,000 classes": replace(DEFAULT_DATASET, class_count=20_000),
}


def time_text_types() -> None:
    paths = {
        name: (dataset.get_path(), replace(dataset, byte_count=10 * MB, seed=1).get_path())
        for name, dataset in TEXT_TYPES.items()
    }
    for name in ("20news", "imdb", "thucnews_titles"):
        directory = PUBLIC_DATA / "text" / name
        if directory.exists():
            paths[name] = directory / "train.tsv.gz", directory / "test.tsv.gz"
        else:
            print(f"Skipping {name}, which isn't in {PUBLIC_DATA}.")
    rows = [
        (
            name,
            time_training(train_path, *MULTINOMIAL),
            time_prediction(test_path),
            time_training(train_path, repeat_count=1),
            time_prediction(test_path),
        )
        for name, (train_path, test_path) in paths.items()
    ]
    remove_paths(MODEL, OUTPUT)
    headings = "Text", "Train", "Predict", "Train auto", "Predict auto"
    print_table("Kinds of text (generated: train 100 MB, predict 10 MB)", headings, rows)


def time_commands() -> None:
    train_path = replace(DEFAULT_DATASET, class_count=32).get_path()
    test_path = replace(DEFAULT_DATASET, class_count=32, seed=1).get_path()
    tiny_path = ZipfDataset(10_000).get_path()
    empty_cache = WORK_DIRECTORY / "kernel-cache"
    export_path = WORK_DIRECTORY / "export"
    report_path = WORK_DIRECTORY / "report.html"

    timings = {
        "--help": time_repeatedly(make_nbayes_command("--help")),
        "compile, once": time_command(
            make_nbayes_command("compile"), os.environ | {"NUMBA_CACHE_DIR": str(empty_cache)}
        ),
        "train 10 kB": time_training(tiny_path),
        "predict 10 kB": time_prediction(tiny_path),
    }
    for options in ("--method complement", "--method bernoulli", "--method multinomial --shards 32"):
        timings[f"train {options}"] = time_training(train_path, *options.split())
    timings["predict, 32 shards"] = time_prediction(test_path)
    timings["train --method multinomial"] = time_training(train_path, *MULTINOMIAL)
    for extension in (".jsonl", ".csv", ".parquet"):
        output = OUTPUT.with_suffix(extension)
        timings[f"predict to {extension}"] = time_prediction(test_path, output=output)
        remove_paths(output)
    for options in ("--top 5", "--explain"):
        timings[f"predict {options}"] = time_prediction(test_path, *options.split())
    program = "import nbayes, sys; nbayes.load(sys.argv[1]).predict(open(sys.argv[2]).readlines())"
    timings["predict from Python, in memory"] = time_repeatedly(
        [sys.executable, "-c", program, MODEL, test_path]
    )
    other_commands = {
        "evaluate": [test_path],
        "explain": ["a text"],
        "inspect": [],
        "export": ["--output", export_path],
        "report": ["--output", report_path],
    }
    for name, arguments in other_commands.items():
        timings[name] = time_repeatedly(make_nbayes_command(name, *arguments, "--model", MODEL))
    print_table("Commands (100 MB, 32 classes)", ("Command", "Whole process"), timings.items())

    time_training(tiny_path, repeat_count=1)
    model = nbayes.load(MODEL)
    text = " ".join(tiny_path.read_text().split()[1:13])
    milliseconds = min(timeit.repeat(lambda: model.predict([text]), number=1000, repeat=5))
    print(f"\nOne text of twelve words, from Python: {milliseconds * 1000:.0f} µs (target 200 µs).")
    remove_paths(MODEL, OUTPUT, empty_cache, export_path, report_path)


def time_decision_settings() -> None:
    """Time each setting on 100 MB with hierarchical labels and weights, and the same work without it."""
    data = WORK_DIRECTORY / "hierarchy.tsv"
    with replace(DEFAULT_DATASET, class_count=32).get_path().open() as lines, data.open("w") as file:
        file.write("label\tweight\ttext\n")
        for line in lines:
            leaf, text = line.split("\t", 1)
            label = f"{sum(leaf.encode()) % 4}/{leaf}"
            file.write(f"{label}\t{1 + len(text) % 3 / 2}\t{text}")
    rows = []
    for options in ("", "--target-precision 0.97", f"--target-recall {label}=0.9", "--levels / --shards 4"):
        training = time_training(data, "--ignore", "weight", *options.split(), repeat_count=1)
        rows.append((options or "none", training, time_prediction(data, "--min-probability", 0.8)))
    rows.append(
        ("--weight", time_training(data, "--weight", "weight", repeat_count=1), time_prediction(data))
    )
    rows.append(
        (
            "suspects",
            "",
            time_repeatedly(make_nbayes_command("suspects", data, "--model", MODEL, "--output", OUTPUT)),
        )
    )
    remove_paths(MODEL, OUTPUT, data)
    print_table("Decisions (100 MB, 32 classes)", ("Option", "Train", "Predict"), rows)
