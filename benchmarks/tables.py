"""Tall and wide tables, with categorical or numeric columns."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import (
    MODEL,
    OUTPUT,
    WORK_DIRECTORY,
    format_speedup,
    get_or_create,
    make_peer_command,
    print_table,
    remove_paths,
    time_prediction,
    time_repeatedly,
    time_training,
)

CELLS_PER_BATCH = 2_000_000
CLASS_COUNT = 5


@dataclass(frozen=True)
class TableDataset:
    row_count: int
    column_count: int
    column_type: Literal["categorical", "numeric"]
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.row_count:,} × {self.column_count:,} {self.column_type}"

    def get_path(self) -> Path:
        """Return the path of the dataset's CSV file, which is written on first use."""
        name = f"{self.column_type}-{self.row_count}x{self.column_count}-{self.seed}.csv"
        return get_or_create(WORK_DIRECTORY / name, self._write_file)

    def _write_file(self, path: Path) -> None:
        rng = np.random.default_rng(self.seed)
        batch_size = CELLS_PER_BATCH // self.column_count
        names = [*(f"column{index}" for index in range(self.column_count)), "label"]
        with path.open("wb") as file:
            file.write(",".join(names).encode() + b"\n")
            for start in range(0, self.row_count, batch_size):
                labels = rng.integers(0, CLASS_COUNT, min(batch_size, self.row_count - start))
                table = pa.table([*self._generate_columns(labels, rng), _format_codes("c", labels)], names)
                csv.write_csv(table, file, csv.WriteOptions(include_header=False, quoting_style="none"))

    def _generate_columns(self, labels: np.ndarray, rng: np.random.Generator) -> list[pa.Array]:
        """Return columns with 2 to 1,000 categories, or that standard deviation, shifted by `labels`."""
        scales = np.geomspace(2, 1000, self.column_count).astype(int)[:, None]
        shape = self.column_count, len(labels)
        if self.column_type == "numeric":
            return list(map(pa.array, (scales * rng.normal(labels / 10, 1, shape)).round(3)))
        codes = (scales * rng.random(shape) ** (1 + labels / 4)).astype(int)
        return [_format_codes("v", column) for column in codes]


def _format_codes(prefix: str, codes: np.ndarray) -> pa.Array:
    return pa.array([f"{prefix}{code}" for code in range(codes.max() + 1)]).take(codes)


def time_table_shapes() -> None:
    rows = []
    for column_type, method in (("categorical", "categorical"), ("numeric", "gaussian")):
        for column_count in (20, 1000, 9999):
            dataset = TableDataset(20_000_000 // column_count, column_count, column_type)
            train_path = dataset.get_path()
            test_path = replace(dataset, row_count=dataset.row_count // 10, seed=1).get_path()
            textbook_timings = time_training(train_path, "--method", method), time_prediction(test_path)
            auto_timings = time_training(train_path, repeat_count=1), time_prediction(test_path)
            rows.append((dataset, *textbook_timings, *auto_timings))
    remove_paths(MODEL, OUTPUT)
    headings = "Rows × columns", "Train", "Predict a tenth", "Train auto", "Predict auto"
    print_table("Tables of 20 million cells (categorical or gaussian, then auto)", headings, rows)


def compare_with_pandas() -> None:
    dataset = TableDataset(10_000_000, 20, "categorical")
    timing = time_training(dataset.get_path(), "--method", "categorical")
    peer_timing = time_repeatedly(make_peer_command("categorical", dataset.get_path()))
    remove_paths(MODEL)
    headings = "nbayes", "pandas + OrdinalEncoder + CategoricalNB", "Ratio"
    print_table(
        f"Training on {dataset}", headings, [(timing, peer_timing, format_speedup(timing, peer_timing, 5))]
    )
