"""Training on the same text in each input format."""

from functools import partial
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.harness import (
    MB,
    MODEL,
    MULTINOMIAL,
    format_slowdown,
    get_or_create,
    print_table,
    remove_paths,
    time_training,
)
from benchmarks.zipf import ZipfDataset

MAX_SLOWDOWN = 1.5  # relative to TSV


def compare_formats(byte_count: int = 500 * MB) -> None:
    tsv_path = ZipfDataset(byte_count).get_path()
    baseline = time_training(tsv_path, *MULTINOMIAL)
    rows = [("tsv", baseline, "")]
    for format_name in WRITERS:
        path = get_or_create(
            tsv_path.with_suffix(f".{format_name}"), partial(_convert_file, tsv_path, format_name)
        )
        timing = time_training(path, *MULTINOMIAL)
        rows.append((format_name, timing, format_slowdown(timing, baseline, MAX_SLOWDOWN)))
    remove_paths(MODEL)
    print_table(f"Training on {byte_count // MB} MB of text", ["Format", "nbayes", "Time beside TSV"], rows)


def _convert_file(tsv_path: Path, format_name: str, output_path: Path) -> None:
    table = csv.read_csv(
        tsv_path, csv.ReadOptions(column_names=["label", "text"]), csv.ParseOptions(delimiter="\t")
    )
    WRITERS[format_name](table, output_path)


def _write_jsonl(table: pa.Table, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(
            msgspec.json.Encoder().encode_lines(batch.to_pylist()) for batch in table.to_batches()
        )


WRITERS = {
    "csv": csv.write_csv,
    "jsonl": _write_jsonl,
    "parquet": partial(
        pq.write_table, row_group_size=128 * 1024
    ),  # about the size that DuckDB and Polars use
}
