"""The same workloads through the CLI, Python, the DAG and Hadoop, on a tiny input and a large one."""

import json
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchmarks import dag
from benchmarks.harness import (
    MB,
    MODEL,
    WORK_DIRECTORY,
    Command,
    make_nbayes_command,
    print_table,
    remove_paths,
    time_command,
)
from benchmarks.tables import TableDataset
from benchmarks.zipf import ZipfDataset

DATA_DIRECTORY = WORK_DIRECTORY / "growing"
OUTPUT_DIRECTORY = WORK_DIRECTORY / "outputs"
DATASETS_BY_SIZE = {
    "10 kB": (ZipfDataset(10_000), TableDataset(100, 20, "numeric")),
    "100 MB": (ZipfDataset(100 * MB), TableDataset(700_000, 20, "numeric")),
}
PYTHON_PROGRAM = "import json, sys, nbayes; getattr(nbayes, sys.argv[1])(**json.loads(sys.argv[2]))"

Arguments = dict[str, Any]


def generate_workloads(text: ZipfDataset, table: TableDataset) -> Iterator[tuple[str, str, Arguments]]:
    """Yield (title, operation, arguments). Run each before taking the next, which may need its model."""
    test_path = replace(text, seed=1).get_path()
    remove_paths(DATA_DIRECTORY, MODEL)
    DATA_DIRECTORY.mkdir()
    (DATA_DIRECTORY / "first.tsv").symlink_to(text.get_path())
    yield "train multinomial", "train", {"data": DATA_DIRECTORY, "method": "multinomial"}
    (DATA_DIRECTORY / "second.tsv").symlink_to(
        replace(text, byte_count=text.byte_count // 10, seed=1).get_path()
    )
    yield "retrain with a tenth more", "train", {"data": DATA_DIRECTORY, "method": "multinomial"}
    yield "predict to JSONL", "predict", {"data": test_path, "output": OUTPUT_DIRECTORY / "out.jsonl"}
    yield (
        "explain to Parquet",
        "predict",
        {"data": test_path, "output": OUTPUT_DIRECTORY / "out.parquet", "explain": True},
    )
    yield "evaluate", "evaluate", {"data": test_path}
    yield "export", "export", {"output": OUTPUT_DIRECTORY / "export"}
    remove_paths(MODEL)
    yield "train auto", "train", {"data": text.get_path()}
    remove_paths(MODEL)
    yield "train gaussian on CSV", "train", {"data": table.get_path(), "method": "gaussian"}
    yield "predict that to CSV", "predict", {"data": table.get_path(), "output": OUTPUT_DIRECTORY / "out.csv"}
    remove_paths(DATA_DIRECTORY, MODEL, OUTPUT_DIRECTORY)


def make_cli_command(operation: str, arguments: Arguments) -> Command:
    positional = [arguments["data"]] if "data" in arguments else []
    options = (
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in arguments.items()
        if name != "data"
    )
    return make_nbayes_command(operation, *positional, "--model", MODEL, *options)


def make_python_command(operation: str, arguments: Arguments) -> Command:
    return [
        sys.executable,
        "-c",
        PYTHON_PROGRAM,
        operation,
        json.dumps(arguments | {"model": MODEL}, default=os.fspath),
    ]


def make_airflow_command(operation: str, arguments: Arguments) -> Command | None:
    if operation == "predict":
        return dag.make_dags_test_command(action="predict", predict=arguments["data"], **arguments)
    return dag.make_dags_test_command(**arguments) if operation == "train" else None


def make_hadoop_command(operation: str, arguments: Arguments) -> Command | None:
    """The files are local, so copying them to HDFS and back is timed too."""
    return None if operation == "export" else make_cli_command(operation, arguments | {"runner": "hadoop"})


def compare_interfaces() -> None:
    interfaces = {"CLI": make_cli_command, "Python": make_python_command, "DAG": make_airflow_command}
    if shutil.which("hadoop"):
        interfaces["Hadoop"] = make_hadoop_command
    else:
        print("Skipping Hadoop: there is no `hadoop` command. See `make hadoop-up`.")
    dag.create_airflow_home()
    seconds: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for interface, make_command in interfaces.items():
        for text, table in DATASETS_BY_SIZE.values():
            for title, operation, arguments in generate_workloads(text, table):
                if command := make_command(operation, arguments):
                    seconds[title][interface].append(f"{time_command(command).seconds:.1f}")
    remove_paths(dag.AIRFLOW_HOME)
    rows = [
        (title, *(" / ".join(seconds[title][interface]) for interface in interfaces)) for title in seconds
    ]
    print_table(f"Seconds on {' / '.join(DATASETS_BY_SIZE)}", ("Work", *interfaces), rows)
