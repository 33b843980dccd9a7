import random
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import nbayes
from tests.support import build_command, generate_documents, predict_rows, run_cli, write_tsv

# Kills itself at its Nth file system change, so that every step is reached however fast the machine is.
CRASH_SCRIPT = """
import itertools, os, signal, sys
from nbayes.cli.app import main

steps = itertools.count()
crash_step = int(sys.argv.pop(1))

def count_step(event, arguments):
    if event in ("os.rename", "os.link", "os.remove", "os.rmdir") and sys.argv[4] in str(arguments[0]):
        if next(steps) == crash_step:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count_step)
try:
    main()
finally:
    print(next(steps))
"""


class Scenario(NamedTuple):
    test_path: Path
    predictions_before: list
    predictions_after: list


@pytest.fixture
def scenario(tmp_path):
    """Create a model with two versions and a new training file. Return predictions without and with it."""
    test_path = write_tsv(tmp_path / "test.tsv", generate_documents(9, 50))
    for day in range(3):
        write_tsv(tmp_path / "data" / f"{day}.tsv", generate_documents(day, 400))
        nbayes.train(tmp_path / "data", tmp_path / ("before" if day < 2 else "after"), method="multinomial")
    return Scenario(
        test_path, predict_rows(test_path, tmp_path / "before"), predict_rows(test_path, tmp_path / "after")
    )


def get_training_arguments(directory, model):
    return "train", directory / "data", "--model", model, "--method", "multinomial", "--keep-versions", 2


def assert_recovers(directory, model, scenario):
    test_path, before, after = scenario
    assert predict_rows(test_path, model) in (before, after)
    nbayes.train(directory / "data", model, method="multinomial", keep_versions=2)
    assert predict_rows(test_path, model) == after
    assert [summary["version"] for summary in nbayes.list_versions(model)] == [2, 3]


def test_training_recovers_from_kill_at_any_step(tmp_path, scenario):
    def train_and_crash(step):
        model = shutil.copytree(tmp_path / "before", tmp_path / f"m{step}")
        arguments = [
            sys.executable,
            "-c",
            CRASH_SCRIPT,
            str(step),
            *map(str, get_training_arguments(tmp_path, model)),
        ]
        return model, subprocess.run(arguments, capture_output=True, text=True, timeout=120)

    step_count = int(train_and_crash(-1)[1].stdout)
    for step in {*random.Random(0).sample(range(step_count), 10), *range(step_count - 14, step_count)}:
        model, process = train_and_crash(step)
        assert process.returncode == -9
        assert_recovers(tmp_path, model, scenario)


@pytest.mark.parametrize("max_file_bytes", [0, 2000, 20_000])
def test_training_recovers_from_full_disk(tmp_path, scenario, max_file_bytes):
    model = tmp_path / "before"
    process = run_cli(
        *get_training_arguments(tmp_path, model),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
    )
    assert process.returncode == 1
    assert "too large" in process.stderr
    assert predict_rows(scenario.test_path, model) == scenario.predictions_before
    assert_recovers(tmp_path, model, scenario)


def test_concurrent_training_runs_all_succeed(tmp_path, scenario):
    runs = [
        subprocess.Popen(
            build_command(*get_training_arguments(tmp_path, tmp_path / "before")), stderr=subprocess.PIPE
        )
        for _ in range(3)
    ]
    messages = [run.communicate(timeout=120)[1] for run in runs]
    assert [run.returncode for run in runs] == [0, 0, 0], messages
    assert predict_rows(scenario.test_path, tmp_path / "before") == scenario.predictions_after
