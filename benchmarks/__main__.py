"""Run the named benchmarks, or all of them: `python -m benchmarks [NAME,…]`."""

import os
import platform
import sys

from benchmarks import (
    commands,
    dag,
    formats,
    headline,
    incremental,
    interfaces,
    object_store,
    tables,
    worst_cases,
)
from benchmarks.harness import make_nbayes_command, time_command

BENCHMARKS = {
    "speed": headline.compare_with_fastest_peers,
    "bayes": headline.compare_with_naive_bayes_peers,
    "classes": headline.compare_on_many_classes,
    "texts": commands.time_text_types,
    "commands": commands.time_commands,
    "decisions": commands.time_decision_settings,
    "tables": tables.time_table_shapes,
    "pandas": tables.compare_with_pandas,
    "formats": formats.compare_formats,
    "growth": worst_cases.compare_with_baselines,
    "nightly": incremental.time_incremental_training,
    "s3": object_store.time_training_from_s3,
    "dag": dag.time_dag_overhead,
    "interfaces": interfaces.compare_interfaces,
}

names = sys.argv[1].split(",") if sys.argv[1:] else list(BENCHMARKS)
if not BENCHMARKS.keys() >= set(names):
    sys.exit(f"Choose from: {', '.join(BENCHMARKS)}")
print(
    f"{os.cpu_count()} cores, {platform.machine()}, {platform.system()}, Python {platform.python_version()}"
)
time_command(make_nbayes_command("compile"))
for name in names:
    BENCHMARKS[name]()
