"""Timing whole processes, and printing the results as Markdown."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

ROOT = Path(__file__).parent.parent
# Generated data stays here between runs.
WORK_DIRECTORY = Path(os.environ.get("NBAYES_BENCH_DIRECTORY", ROOT / ".bench"))
MODEL = WORK_DIRECTORY / "model"
PEER_MODEL = WORK_DIRECTORY / "peer-model"
OUTPUT = WORK_DIRECTORY / "predictions.jsonl"
PUBLIC_DATA = Path(os.environ.get("NBAYES_PUBLIC_DATA", ROOT.parent / "shared" / "data"))

REPEAT_COUNT = int(os.environ.get("NBAYES_BENCH_REPEATS", "3"))
MAX_REPEATED_SECONDS = 20
TIMEOUT_SECONDS = 3600
MB = 10**6
GB = 10**9
MULTINOMIAL = "--method", "multinomial"

Command = Sequence[object]


class Timing(NamedTuple):
    seconds: float
    peak_bytes: int  # resident set size of the largest process
    stdout: str = ""
    stderr: str = ""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_bytes / MB:,.0f} MB"


def add_timings(first: Timing, second: Timing) -> Timing:
    """Return the timing of two commands that run one after the other."""
    return Timing(first.seconds + second.seconds, max(first.peak_bytes, second.peak_bytes))


def make_nbayes_command(*arguments: object) -> Command:
    return [Path(sys.executable).with_name("nbayes"), *arguments]


def make_peer_command(name: str, *arguments: object) -> Command:
    """Return the command that runs the script `name` of benchmarks/peers."""
    return [sys.executable, "-m", f"benchmarks.peers.{name}", *arguments]


def time_command(command: Command, environment: dict[str, str] | None = None) -> Timing:
    """Run `command` once and return its timing. Exit if it fails."""
    # A child inherits its parent's peak memory, so a small launcher starts and measures it.
    with tempfile.NamedTemporaryFile("r") as report:
        launcher = [sys.executable, "-S", Path(__file__).with_name("launcher.py"), report.name]
        arguments = [str(argument) for argument in (*launcher, *command)]
        process = subprocess.run(
            arguments, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
        if process.returncode:
            sys.exit(
                f"{' '.join(map(str, command))} failed:\n{process.stderr[-3000:]}{process.stdout[-3000:]}"
            )
        seconds, peak_bytes = report.read().split()
    return Timing(float(seconds), int(peak_bytes), process.stdout, process.stderr)


def time_repeatedly(
    command: Command, setup: Callable[[], object] = lambda: None, repeat_count: int = REPEAT_COUNT
) -> Timing:
    """Return the median of `repeat_count` runs, or one run if it is long. `setup` precedes each, untimed."""
    timings: list[Timing] = []
    while len(timings) < repeat_count and not (timings and timings[0].seconds > MAX_REPEATED_SECONDS):
        setup()
        time.sleep(0.2)  # lets the file system finish the deletions of `setup`
        timings.append(time_command(command))
    seconds = statistics.median(timing.seconds for timing in timings)
    return Timing(seconds, max(timing.peak_bytes for timing in timings), timings[-1].stdout)


def time_training(
    data: object, *options: object, model: Path = MODEL, repeat_count: int = REPEAT_COUNT
) -> Timing:
    """Return the timing of `nbayes train` into an empty `model` directory."""
    command = make_nbayes_command("train", data, "--model", model, *options)
    return time_repeatedly(command, lambda: remove_paths(model), repeat_count)


def time_prediction(data: object, *options: object, output: Path = OUTPUT) -> Timing:
    """Return the timing of `nbayes predict` with the model that was last trained."""
    return time_repeatedly(
        make_nbayes_command("predict", data, "--model", MODEL, "--output", output, *options)
    )


def get_or_create(path: Path, write: Callable[[Path], object]) -> Path:
    """Return `path`, after calling `write` to create it if it doesn't exist."""
    if not path.exists():
        WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f"{path.name}.partial")
        remove_paths(temporary_path)
        write(temporary_path)
        temporary_path.rename(path)
    return path


def remove_paths(*paths: Path) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def format_speedup(timing: Timing, baseline: Timing, target: float) -> str:
    """Return how many times as fast as `baseline` the `timing` is, and whether that reaches `target`."""
    speedup = baseline.seconds / timing.seconds
    return f"{speedup:.1f}× (target {target:g}×{'' if speedup >= target else ', missed'})"


def format_slowdown(timing: Timing, baseline: Timing, limit: float) -> str:
    """Return how many times as long as `baseline` the `timing` is, and whether that is within `limit`."""
    slowdown = timing.seconds / baseline.seconds
    return f"{slowdown:.2f}× (at most {limit:g}×{'' if slowdown <= limit else ', missed'})"


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    print(f"\n### {title}\n\n{tabulate(cells, headings, 'github', disable_numparse=True)}", flush=True)
