"""Test data, driver processes and cluster queries for the Hadoop tests."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

import requests

import nbayes
from nbayes import storage
from nbayes.storage.hdfs.filesystem import get_cluster

HADOOP_OPTIONS = ("--runner", "hadoop")
SPECIAL_FILE_NAMES = ("第一 批, a+b%20[1].tsv", "it's #2; $HOME?.tsv")
TOPICS = {"体育": "足球比赛冠军", "财经": "股票银行利率", "科技": "手机芯片网络", "misc": "天气"}


def write_dataset(directory, row_count=6000):
    """Write two files of Chinese and Latin text, in which one row in 500 is not UTF-8."""
    generator = random.Random(0)
    for name in SPECIAL_FILE_NAMES:
        lines = []
        for line_number in range(1, row_count + 1):
            label = generator.choice(list(TOPICS))
            words = [f"w{generator.randrange(3000)}" for _ in range(4)]
            characters = "".join(generator.choices(TOPICS[label] + "".join(TOPICS.values()), k=6))
            lines.append(
                "misc\t\udcff" if line_number % 500 == 0 else f"{label}\t{characters} {' '.join(words)}"
            )
        with storage.create(f"{directory}/{name}") as file:
            file.write("".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))
    return str(directory)


def read_content(path):
    """Return the content of a file, or the concatenated content of a directory's files."""
    info = storage.stat(str(path))
    files = storage.list_directory(info.path) if info.is_directory else [info]
    return b"".join(bytes(storage.read(file.path, 0, file.size)) for file in files)


def read_learned_counts(model, scratch_directory):
    """Return the totals, the expected accuracy and the exported counts of `model`."""
    nbayes.export(model, scratch_directory / "export")
    summary = nbayes.inspect(model)
    counts = {name: summary[name] for name in ("rows", "documents", "terms", "pairs", "shards")}
    return counts, summary["expected_accuracy"], read_content(scratch_directory / "export")


def format_jobconf_options(settings):
    return [argument for key, value in settings.items() for argument in ("--jobconf", f"{key}={value}")]


def start_nbayes(*arguments, **environment):
    return subprocess.Popen(
        [Path(sys.executable).with_name("nbayes"), *map(str, arguments)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    )


def read_output(driver, status=0, timeout=400):
    output, _ = driver.communicate(timeout=timeout)
    assert driver.returncode == status, output
    return output


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result


def find_application(application_id):
    return requests.get(f"http://localhost:8088/ws/v1/cluster/apps/{application_id}", timeout=30).json()[
        "app"
    ]


def list_staged_files():
    return {
        run.path for run in storage.list_directory(f"{get_cluster('hdfs://').get_home_directory()}/.nbayes")
    }


class NodePython:
    """A script for --node-python, which logs each task attempt and injects faults around the real Python."""

    def __init__(self, directory):
        self.directory = directory
        (directory / "attempts").touch()

    def write_python(self, prologue="", epilogue="", interpreter=sys.executable):
        """Write the script, with shell code around the interpreter, and return the options that select it."""
        script = self.directory / "python"
        script.write_text(
            f"#!/bin/sh\nhere={self.directory} attempt=$mapreduce_task_attempt_id job=${{4#*:}}\n"
            f'echo "$job $attempt" >>$here/attempts\n{prologue}\n{interpreter} "$@" || exit\n{epilogue}\n'
        )
        script.chmod(0o755)
        return "--node-python", script

    def write_blocking_python(self):
        """Like `write_python`, but tasks block until `resume` is called."""
        return self.write_python("while [ -d $here -a ! -e $here/resume ]; do sleep 0.2; done")

    def resume(self):
        (self.directory / "resume").touch()

    def list_attempts(self, job=None):
        """Return the attempts of `job`, or of all jobs, such as m0.1 for the first mapper's second."""
        id_parts = [attempt.split("_") for name, attempt in self._read_attempt_log() if job in (None, name)]
        return {f"{parts[3]}{int(parts[4])}.{parts[5]}" for parts in id_parts}

    def wait_for_applications(self, count):
        """Wait until `count` applications have started a task, and return their ids."""

        def list_started():
            application_ids = {
                "_".join(["application", *attempt.split("_")[1:3]]) for _, attempt in self._read_attempt_log()
            }
            return sorted(application_ids) if len(application_ids) >= count else None

        return wait_until(list_started)

    def _read_attempt_log(self):
        return map(str.split, (self.directory / "attempts").read_text().splitlines())
