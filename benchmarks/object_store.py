"""Training from a real S3 server on loopback, compared with downloading the data and training from disk."""

import os
import tempfile
from pathlib import Path

from benchmarks.harness import (
    GB,
    MODEL,
    WORK_DIRECTORY,
    add_timings,
    format_slowdown,
    make_nbayes_command,
    make_peer_command,
    print_table,
    remove_paths,
    time_repeatedly,
    time_training,
)
from benchmarks.zipf import ZipfDataset
from nbayes import storage
from tests.s3_server import BUCKET, find_server_program, run_s3_server

REMOTE_DATA = f"s3://{BUCKET}/data.tsv"
REMOTE_MODEL = f"s3://{BUCKET}/model"
LOCAL_COPY = WORK_DIRECTORY / "downloaded.tsv"
MAX_SLOWDOWN = 1.5


def time_training_from_s3() -> None:
    if not find_server_program():
        print("\nThere is no S3 server: `make .tools/bin/weed` fetches one.")
        return
    data = ZipfDataset(GB).get_path()
    with (
        tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory,
        run_s3_server(Path(directory)) as environment,
    ):
        os.environ.update(environment)
        storage.copy(str(data), REMOTE_DATA)
        download = time_repeatedly(
            make_peer_command("download", REMOTE_DATA, LOCAL_COPY), lambda: remove_paths(LOCAL_COPY)
        )
        local_training = time_training(LOCAL_COPY)
        remote_command = make_nbayes_command("train", REMOTE_DATA, "--model", REMOTE_MODEL)
        timings = {
            "data on S3": time_training(REMOTE_DATA),
            "data and model on S3": time_repeatedly(remote_command, lambda: storage.remove(REMOTE_MODEL)),
        }
    remove_paths(LOCAL_COPY, MODEL)
    baseline = add_timings(download, local_training)
    rows = [("download", download, ""), ("then train from disk", local_training, "")]
    rows += [
        (name, timing, format_slowdown(timing, baseline, MAX_SLOWDOWN)) for name, timing in timings.items()
    ]
    print_table("Training on 1 GB from S3", ("Work", "Figures", "Of the time of those two"), rows)
