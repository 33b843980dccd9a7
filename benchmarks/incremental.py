"""A retraining that adds one of thirty daily files and drops one, compared with training from scratch."""

import itertools

from benchmarks.harness import (
    GB,
    MODEL,
    PEER_MODEL,
    REPEAT_COUNT,
    WORK_DIRECTORY,
    format_speedup,
    make_nbayes_command,
    print_table,
    remove_paths,
    time_repeatedly,
    time_training,
)
from benchmarks.headline import time_peer_training
from benchmarks.zipf import ZipfDataset

DAY_COUNT = 30
DATA_DIRECTORY = WORK_DIRECTORY / "days"


def time_incremental_training(
    byte_count: int = GB, target_speedup: float = 2, repeat_count: int = REPEAT_COUNT
) -> None:
    remove_paths(DATA_DIRECTORY)
    DATA_DIRECTORY.mkdir(parents=True)
    days = itertools.count()

    def advance_window() -> None:
        day = next(days)
        ZipfDataset(byte_count // DAY_COUNT, seed=100 + day).get_path().rename(
            DATA_DIRECTORY / f"{day:03}.tsv"
        )
        remove_paths(DATA_DIRECTORY / f"{day - DAY_COUNT:03}.tsv")

    for _ in range(DAY_COUNT):
        advance_window()
    rows = []
    for method in ("multinomial", "auto"):
        from_scratch = time_training(DATA_DIRECTORY, "--method", method, repeat_count=repeat_count)
        command = make_nbayes_command("train", DATA_DIRECTORY, "--model", MODEL, "--method", method)
        incremental = time_repeatedly(command, advance_window)
        rows.append(
            (method, from_scratch, incremental, format_speedup(incremental, from_scratch, target_speedup))
        )
    if byte_count <= GB:
        duckdb = time_peer_training("duckdb_count", DATA_DIRECTORY / "*.tsv", PEER_MODEL)
        rows.append(
            ("auto, beside DuckDB's bare count", duckdb, incremental, format_speedup(incremental, duckdb, 6))
        )
    remove_paths(DATA_DIRECTORY, MODEL, PEER_MODEL)
    title = f"Retraining, with {byte_count / GB:g} GB in {DAY_COUNT} files"
    print_table(title, ("Method", "From scratch", "Incremental", "Ratio"), rows)
