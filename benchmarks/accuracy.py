"""The auto method's accuracy, calibration and cost, compared with its peers'.

    python -m benchmarks.accuracy [--data DIRECTORY] [text] [tables] [cost]

DIRECTORY has text/SET/{train,test}.* and tables/SET/{train,test}.csv. All sets use the default settings.
"""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from benchmarks.harness import (
    GB,
    PUBLIC_DATA,
    Timing,
    add_timings,
    format_speedup,
    make_nbayes_command,
    make_peer_command,
    print_table,
    time_command,
    time_repeatedly,
    time_training,
)
from benchmarks.typos import is_english, write_with_typos
from benchmarks.zipf import ZipfDataset

TIMED_DATASETS = ("20news", "imdb")
TEXT_PEERS = {"Word SVM": "svm", "Word and character SVM": "character_svm", "fastText": "fast_text"}


class Dataset(NamedTuple):
    name: str
    train_path: Path
    test_path: Path


class Evaluation(NamedTuple):
    accuracy_percent: float
    calibration_error: float
    timing: Timing  # of training and evaluating


class Check(NamedTuple):
    target: str
    value: float
    is_met: bool


def list_datasets(directory: Path) -> list[Dataset]:
    datasets = [
        Dataset(path.parent.name, path, path.with_name(path.name.replace("train", "test")))
        for path in directory.glob("*/train.*")
    ]
    if not datasets:
        raise click.ClickException(f"{directory} has no SET/train.* files.")
    return sorted(datasets)


def evaluate_dataset(dataset: Dataset, model: Path, repeat_count: int = 1) -> Evaluation:
    training = time_training(dataset.train_path, model=model, repeat_count=repeat_count)
    command = make_nbayes_command("evaluate", dataset.test_path, "--model", model, "--json")
    evaluation = time_repeatedly(command, repeat_count=repeat_count)
    metrics = json.loads(evaluation.stdout)
    return Evaluation(
        100 * metrics["accuracy"], metrics["calibration_error"], add_timings(training, evaluation)
    )


def print_with_mean(title: str, headings: list[str], rows: dict[str, list[float]]) -> np.ndarray:
    """Print `rows` and their mean. Return their values, of shape (n_headings, n_rows)."""
    values = np.array(list(rows.values()))
    lines = (
        [name, *(f"{value:.3f}" if value < 1 else f"{value:.2f}" for value in row)]
        for name, row in (rows | {"mean": values.mean(axis=0)}).items()
    )
    print_table(title, ["Set", *headings], lines)
    return values.T


def measure_peer_accuracies(script: str, *paths: Path) -> list[float]:
    return [
        100 * float(accuracy) for accuracy in time_command(make_peer_command(script, *paths)).stdout.split()
    ]


def check_text_accuracy(data_directory: Path, model: Path) -> list[Check]:
    clean_rows = {}
    noisy_rows = {}
    noisy_path = model.with_name("noisy.tsv")
    for dataset in list_datasets(data_directory / "text"):
        evaluation = evaluate_dataset(dataset, model)
        test_paths = [dataset.test_path]
        if is_english(dataset.test_path):
            test_paths.append(write_with_typos(dataset.test_path, noisy_path))
        peers = np.array(
            [
                measure_peer_accuracies(script, dataset.train_path, *test_paths)
                for script in TEXT_PEERS.values()
            ]
        ).T
        clean_rows[dataset.name] = [evaluation.accuracy_percent, *peers[0], evaluation.calibration_error]
        if noisy_path in test_paths:
            metrics = json.loads(
                time_command(make_nbayes_command("evaluate", noisy_path, "--model", model, "--json")).stdout
            )
            noisy_rows[dataset.name] = [100 * metrics["accuracy"], *peers[1]]

    headings = ["auto", *TEXT_PEERS]
    auto, word_svm, character_svm, _, errors = print_with_mean(
        "Accuracy, %", [*headings, "Calibration error"], clean_rows
    )
    mean_lead = (auto - character_svm).mean()
    worst_lead = (auto - word_svm).min()
    checks = [
        Check("text: mean on the public sets, at least 82.7", auto.mean(), auto.mean() >= 82.7),
        Check("text: mean lead over the word and character SVM, above 0", mean_lead, mean_lead > 0),
        Check("text: worst lead over the word SVM, at least -0.5", worst_lead, worst_lead >= -0.5),
        Check("text: mean calibration error, at most 0.02", errors.mean(), errors.mean() <= 0.02),
        Check("text: worst calibration error, at most 0.05", errors.max(), errors.max() <= 0.05),
    ]
    if noisy_rows:
        auto, _, character_svm, _ = print_with_mean("Accuracy with typing mistakes, %", headings, noisy_rows)
        lead = (auto - character_svm).mean()
        checks.append(
            Check("noisy: mean lead over the word and character SVM, at least -0.5", lead, lead >= -0.5)
        )
    return checks


def check_table_accuracy(data_directory: Path, model: Path) -> list[Check]:
    rows = {}
    for dataset in list_datasets(data_directory / "tables"):
        evaluation = evaluate_dataset(dataset, model)
        peers = measure_peer_accuracies("tables", dataset.train_path, dataset.test_path)
        rows[dataset.name] = [evaluation.accuracy_percent, *peers, evaluation.calibration_error]
    headings = ["auto", "Logistic", "CategoricalNB", "GaussianNB", "Calibration error"]
    auto, logistic, *naive_bayes, _ = print_with_mean("Accuracy, %", headings, rows)
    logistic_lead = (auto - logistic).mean()
    bayes_lead = (auto - np.max(naive_bayes, axis=0)).mean()
    return [
        Check("tables: mean lead over logistic regression, above 0", logistic_lead, logistic_lead > 0),
        Check("tables: mean lead over each set's better Naive Bayes, above 0", bayes_lead, bayes_lead > 0),
    ]


def check_cost(data_directory: Path, model: Path) -> list[Check]:
    rows = []
    for dataset in list_datasets(data_directory / "text"):
        if dataset.name in TIMED_DATASETS:
            timing = evaluate_dataset(dataset, model, repeat_count=3).timing
            svm = time_repeatedly(make_peer_command("svm", dataset.train_path, dataset.test_path))
            rows.append([dataset.name, timing, svm, format_speedup(timing, svm, 8)])
    print_table("Train and evaluate", ["Set", "auto", "LinearSVC", "Speed"], rows)
    auto, multinomial = (
        time_training(ZipfDataset(GB).get_path(), "--method", method, model=model)
        for method in ("auto", "multinomial")
    )
    print_table("Train on 1 GB", ["auto", "multinomial"], [[auto, multinomial]])
    slowdown = auto.seconds / multinomial.seconds
    return [Check("1 GB: auto's time over multinomial's, at most 3", slowdown, slowdown <= 3)]


BENCHMARKS = {"text": check_text_accuracy, "tables": check_table_accuracy, "cost": check_cost}


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, resolve_path=True, path_type=Path), default=PUBLIC_DATA)
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
def main(data: Path, names: tuple[str, ...]) -> None:
    time_command(make_nbayes_command("compile"))
    with tempfile.TemporaryDirectory() as directory:
        checks = [
            check
            for name in names or BENCHMARKS
            for check in BENCHMARKS[name](data, Path(directory, "model"))
        ]
    rows = ([check.target, f"{check.value:.3f}", "met" if check.is_met else "missed"] for check in checks)
    print_table("Targets", ["Target", "Measured", ""], rows)


if __name__ == "__main__":
    main()
