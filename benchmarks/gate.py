"""The promotion gate's error rates: clean runs that it rejects, and corrupted runs that it promotes.

    python -m benchmarks.gate [--data DIRECTORY] [--seed N] [SET ...]

Each set's training rows are shuffled, partitioned into daily files, and trained with default settings. The
cost of a corrupted run is measured on the set's test rows, against the last clean version.
"""

import csv
import gzip
import logging
import random
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

import nbayes
from benchmarks.accuracy import Dataset, list_datasets
from benchmarks.harness import PUBLIC_DATA, print_table
from nbayes.config.settings import parse_settings
from nbayes.pipeline.run import run_training

Row = tuple[str, ...]  # the label comes first
RUN_COUNT = 28
DECAY_RUN_COUNT = 24
DECAY_PER_RUN = 0.03
MAX_TEST_ROWS = 3000
MIN_SERIOUS_COST = 0.05


class Outcome(NamedTuple):
    simulation: str
    event: str
    rejection_reasons: list[str]
    cost: float | None = None  # of a corrupted run: in accuracy or, with rare positives, in macro recall
    drift_warnings: str = ""  # from predicting the run's rows before training on them


class Simulation:
    """One pipeline's data directory and model, over a series of runs."""

    def __init__(self, dataset: Dataset, directory: Path, name: str) -> None:
        self.name = name
        self.rng = random.Random(name)
        self.directory = directory
        self.data = directory / "data"
        self.model = directory / "model"
        self.header, self.unused_rows = read_rows(dataset.train_path)
        self.rng.shuffle(self.unused_rows)
        _, test_rows = read_rows(dataset.test_path)
        self.test_rows = self.rng.sample(test_rows, min(MAX_TEST_ROWS, len(test_rows)))
        self.test_path = self.write_csv(directory / "test.csv", self.test_rows)
        self.files: list[tuple[Path, list[Row]]] = []

    def write_csv(self, path: Path, rows: list[Row]) -> Path:
        path.parent.mkdir(exist_ok=True)
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([self.header, *rows])
        return path

    def add_file(self, rows: list[Row], window: int | None = None) -> None:
        """Add a training file, and delete the oldest if there are then more than `window`."""
        self.files.append((self.write_csv(self.data / f"{self.rng.getrandbits(48):012x}.csv", rows), rows))
        if window and len(self.files) > window:
            self.files.pop(0)[0].unlink()

    def take_rows(self, count: int) -> list[Row]:
        rows = self.unused_rows[:count]
        del self.unused_rows[:count]
        return rows

    def train_model(self, data: Path | None = None, **settings: Any) -> tuple[int, list[str]]:
        """Return the new version's number, and the gate's reasons if it rejected that version."""
        result = run_training(
            data or self.data, self.model, parse_settings({"threads": 1, **settings})
        ).result
        return result.version, result.reasons if result.status == "refused" else []

    def score_version(self, version: int | None = None, use_macro_recall: bool = False) -> float:
        metrics = nbayes.evaluate(self.test_path, self.model, version=version, threads=1)
        return (
            np.mean([row["recall"] for row in metrics["classes"]])
            if use_macro_recall
            else metrics["accuracy"]
        )

    def run_clean(self, event: str, **settings: Any) -> Outcome:
        return Outcome(self.name, event, self.train_model(**settings)[1])

    def run_corrupted(
        self, event: str, baseline: float, data: Path | None = None, use_macro_recall: bool = False
    ) -> Outcome:
        version, reasons = self.train_model(data)
        return Outcome(
            self.name, event, reasons, cost=baseline - self.score_version(version, use_macro_recall)
        )

    def shuffle_labels(self, rows: list[Row]) -> list[Row]:
        labels = self.rng.sample([row[0] for row in rows], len(rows))
        return [(label, *row[1:]) for label, row in zip(labels, rows, strict=True)]

    def replace_label(self, rows: list[Row], old: str, new: str, fraction: float = 1) -> list[Row]:
        return [(new, *row[1:]) if row[0] == old and self.rng.random() < fraction else row for row in rows]

    @contextmanager
    def roll_back_afterwards(self) -> Iterator[None]:
        """Undo the files added and the versions trained within the block."""
        file_count = len(self.files)
        backup = shutil.copytree(self.model, self.directory / "backup")
        yield
        while len(self.files) > file_count:
            self.files.pop()[0].unlink()
        shutil.rmtree(self.model)
        backup.rename(self.model)


def read_rows(path: Path) -> tuple[Row, list[Row]]:
    """Return the header and rows of a TSV or CSV file, with the label column first."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", newline="\n") as file:
        if ".tsv" in path.suffixes:
            return ("label", "text"), [tuple(line.rstrip("\r\n").split("\t", 1)) for line in file]
        rows = list(csv.reader(file))
    index = rows[0].index("label")
    header, *rows = ((row[index], *row[:index], *row[index + 1 :]) for row in rows)
    return header, rows


def get_two_largest_classes(rows: list[Row]) -> list[str]:
    return [label for label, _ in Counter(row[0] for row in rows).most_common(2)]


def simulate_events(simulation: Simulation, file_size: int, window: int | None) -> Iterator[Outcome]:
    """Yield clean daily runs, then one event after another on the model that they leave."""
    run_count = min(RUN_COUNT, len(simulation.unused_rows) * 2 // 3 // file_size)
    if run_count < 3:
        return
    model = simulation.model
    output = simulation.directory / "predictions.csv"
    for _ in range(run_count):
        simulation.add_file(simulation.take_rows(file_size), window)
        is_serving = model.exists() and any(
            version["status"] == "current" for version in nbayes.list_versions(model)
        )
        warnings = (
            nbayes.predict(simulation.files[-1][0], model, output, threads=1)["drift"] if is_serving else []
        )
        yield simulation.run_clean("sliding" if window else "growing")._replace(
            drift_warnings="; ".join(warnings)
        )
    simulation.train_model(gate=False)
    training_rows = [row for _, rows in simulation.files for row in rows]
    new_rows = simulation.unused_rows[: len(training_rows)]
    largest, second_largest = get_two_largest_classes(training_rows)
    baseline = simulation.score_version()

    setting_changes: dict[str, dict[str, Any]] = {"uniform prior": {"prior": "uniform"}}
    if len({row[0] for row in training_rows}) > 2:
        setting_changes["merged classes"] = {"rename": {second_largest: largest}}
    if len(simulation.header) > 3:
        setting_changes["dropped columns"] = {"ignore": list(simulation.header[1::2])}
    for event, settings in setting_changes.items():
        with simulation.roll_back_afterwards():
            yield simulation.run_clean(event, **settings)

    with simulation.roll_back_afterwards():
        nbayes.predict(
            simulation.write_csv(simulation.directory / "new.csv", new_rows), model, output, threads=1
        )
        with output.open(encoding="utf-8", newline="") as file:
            predictions = [row["prediction"] for row in csv.DictReader(file)]
        if misrouted := [row for row, label in zip(new_rows, predictions, strict=True) if label != row[0]][
            :file_size
        ]:
            simulation.add_file(misrouted)
            yield simulation.run_clean("misrouted rows, corrected")

    corrupted_files = {
        "a scrambled file": simulation.shuffle_labels(new_rows),
        "a class mislabelled": simulation.replace_label(new_rows, second_largest, largest),
        "one label for a whole file": [(second_largest, *row[1:]) for row in new_rows],
    }
    for event, rows in corrupted_files.items():
        with simulation.roll_back_afterwards():
            simulation.add_file(rows)
            yield simulation.run_corrupted(event, baseline)
    shuffled_path = simulation.write_csv(
        simulation.directory / "shuffled.csv", simulation.shuffle_labels(training_rows)
    )
    yield simulation.run_corrupted("every label shuffled", baseline, shuffled_path)
    shutil.rmtree(model)
    yield simulation.run_corrupted("a first model of shuffled labels", baseline, shuffled_path)


def simulate_decay(simulation: Simulation, file_size: int, window: int) -> Iterator[Outcome]:
    """Yield runs in which a growing fraction of the second largest class is labelled as the largest."""
    if len(simulation.unused_rows) < file_size * (window + DECAY_RUN_COUNT):
        return
    largest, second_largest = get_two_largest_classes(simulation.unused_rows)
    for _ in range(window):
        simulation.add_file(simulation.take_rows(file_size), window)
        simulation.train_model()
    simulation.train_model(gate=False)
    baseline = simulation.score_version()
    for run in range(1, DECAY_RUN_COUNT + 1):
        rows = simulation.replace_label(
            simulation.take_rows(file_size), second_largest, largest, run * DECAY_PER_RUN
        )
        simulation.add_file(rows, window)
        yield simulation.run_corrupted("slow decay", baseline)


def simulate_rare_class(simulation: Simulation, row_count: int) -> Iterator[Outcome]:
    """Yield a run that shuffles every label of a dataset with 1% positives."""
    _, positive_label = get_two_largest_classes(simulation.unused_rows)

    def binarize_labels(rows: list[Row]) -> list[Row]:
        return [("yes" if row[0] == positive_label else "no", *row[1:]) for row in rows]

    rows = binarize_labels(simulation.unused_rows)
    positives = [row for row in rows if row[0] == "yes"]
    negatives = [row for row in rows if row[0] == "no"]
    positive_count = row_count // 100
    if len(positives) < positive_count or len(negatives) < row_count:
        return
    rows = simulation.rng.sample(
        positives[:positive_count] + negatives[: row_count - positive_count], row_count
    )
    simulation.write_csv(simulation.test_path, binarize_labels(simulation.test_rows))
    simulation.add_file(rows)
    simulation.train_model(gate=False)
    shuffled_path = simulation.write_csv(
        simulation.directory / "shuffled.csv", simulation.shuffle_labels(rows)
    )
    baseline = simulation.score_version(use_macro_recall=True)
    yield simulation.run_corrupted("1% positives, shuffled", baseline, shuffled_path, use_macro_recall=True)


# Each scenario's name, which seeds it, its function, and that function's arguments.
SCENARIOS = [
    ("ordinary", simulate_events, (135, 10)),
    ("ordinary", simulate_events, (135, None)),
    ("ordinary", simulate_events, (400, 5)),
    ("ordinary", simulate_events, (1500, None)),
    ("decaying", simulate_decay, (135, 10)),
    ("rare", simulate_rare_class, (3000,)),
    ("rare", simulate_rare_class, (8000,)),
]


def run_scenario(
    dataset: Dataset, name: str, simulate: Callable[..., Iterator[Outcome]], arguments: tuple
) -> list[Outcome]:
    logging.disable()
    with tempfile.TemporaryDirectory() as directory:
        return list(simulate(Simulation(dataset, Path(directory), name), *arguments))


def count_rejections(outcomes: list[Outcome], event: str) -> list[object]:
    """Return two table cells: the number of `outcomes` of `event` ("all" for any), and those rejected."""
    rejections = [bool(outcome.rejection_reasons) for outcome in outcomes if event in ("all", outcome.event)]
    return [len(rejections), f"{sum(rejections)} ({np.mean(rejections):.1%})" if rejections else ""]


def list_events(outcomes: list[Outcome]) -> list[str]:
    return [*dict.fromkeys(outcome.event for outcome in outcomes), "all"]


def print_report(outcomes: list[Outcome]) -> None:
    clean = [outcome for outcome in outcomes if outcome.cost is None]
    corrupted = [outcome for outcome in outcomes if outcome.cost is not None]
    serious = [outcome for outcome in corrupted if (outcome.cost or 0) >= MIN_SERIOUS_COST]

    rows = [[run.simulation, run.event, run.rejection_reasons[0]] for run in clean if run.rejection_reasons]
    rows += [
        [run.simulation, run.event, f"cost {run.cost:.1%}"] for run in serious if not run.rejection_reasons
    ]
    print_table("Wrong decisions", ["Simulation", "Event", ""], rows)

    rows = [[event, *count_rejections(clean, event)] for event in list_events(clean)]
    print_table("Clean runs: at most 0.5% should be refused", ["Event", "Runs", "Refused"], rows)

    rows = [
        [event, *count_rejections(corrupted, event), *count_rejections(serious, event)]
        for event in list_events(corrupted)
    ]
    headings = ["Event", "Runs", "Refused", "Costing five points", "Refused"]
    print_table("Corrupted runs: at least 98% of the costly ones should be refused", headings, rows)

    daily_runs = [run for run in clean if run.event in ("sliding", "growing")]
    rows = [[run.simulation, run.drift_warnings] for run in daily_runs if run.drift_warnings]
    print_table(
        f"Drift warnings: {len(rows)} in {len(daily_runs)} clean daily runs", ["Simulation", ""], rows
    )


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, resolve_path=True, path_type=Path), default=PUBLIC_DATA)
@click.option("--seed", default=1)
@click.argument("names", nargs=-1)
def main(data: Path, seed: int, names: tuple[str, ...]) -> None:
    with ProcessPoolExecutor() as pool:
        futures = [
            pool.submit(
                run_scenario, dataset, f"{dataset.name} {name} {arguments} seed {seed}", simulate, arguments
            )
            for dataset in list_datasets(data / "text") + list_datasets(data / "tables")
            for name, simulate, arguments in SCENARIOS
            if not names or dataset.name in names
        ]
        print_report([outcome for future in futures for outcome in future.result()])


if __name__ == "__main__":
    main()
