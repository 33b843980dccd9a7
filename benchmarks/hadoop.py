"""nbayes and its peers on one running cluster, with the input already on HDFS: `make bench-hadoop`."""

import sys
import uuid
from pathlib import Path

import click

from benchmarks.harness import (
    MB,
    MULTINOMIAL,
    WORK_DIRECTORY,
    Timing,
    format_speedup,
    make_nbayes_command,
    make_peer_command,
    print_table,
    time_command,
)
from benchmarks.zipf import ZipfDataset
from nbayes import storage
from nbayes.storage.hdfs.filesystem import get_cluster

BENCHMARKS = ("train", "predict", "large", "mrjob", "mahout")
TARGET_SPEEDUP = 10
ON_HADOOP = "--runner", "hadoop"


def upload_dataset(dataset: ZipfDataset, directory: str) -> str:
    path = f"{directory}/{dataset.get_path().name}"
    if not storage.exists(path):
        with dataset.get_path().open("rb") as content:
            get_cluster(path).upload(content, path, overwrite=True)
    return path


def time_training(dataset: ZipfDataset, directory: str) -> tuple[str, Timing, list[object]]:
    """Return the trained model's path, the timing, and a table row."""
    model = f"{directory}/model-{dataset.byte_count}"
    data = upload_dataset(dataset, directory)
    timing = time_command(make_nbayes_command("train", data, "--model", model, *MULTINOMIAL, *ON_HADOOP))
    # Hadoop's own shuffle carries only the paths of these files.
    shuffled_bytes = sum(
        file.size for file in storage.list_directory(f"{model}/counts") if file.path.endswith(".segment")
    )
    row = [
        f"train {dataset.byte_count / MB:,.0f} MB",
        f"{timing.seconds:.1f}",
        f"{shuffled_bytes / dataset.byte_count:.3f}",
    ]
    return model, timing, row


def time_prediction(dataset: ZipfDataset, model: str, shard_count: int, directory: str) -> list[object]:
    """Return a table row for predicting half as much data as `dataset` with `shard_count` shards."""
    # Resharding uses the stored counts, so it reads no data.
    data = upload_dataset(dataset, directory)
    time_command(make_nbayes_command("train", data, "--model", model, *MULTINOMIAL, "--shards", shard_count))
    test_dataset = ZipfDataset(dataset.byte_count // 2, seed=1)
    data = upload_dataset(test_dataset, directory)
    output = f"{directory}/out-{shard_count}"
    timing = time_command(
        make_nbayes_command("predict", data, "--model", model, "--output", output, *ON_HADOOP)
    )
    return [
        f"predict {test_dataset.byte_count / MB:,.0f} MB, --shards {shard_count}",
        f"{timing.seconds:.1f}",
        "",
    ]


def time_mrjob(dataset: ZipfDataset, directory: str) -> Timing:
    fast_options = "--no-bootstrap-mrjob", "--no-check-input-paths", "--cleanup", "LOCAL_TMP"
    paths = (
        "--hadoop-tmp-dir",
        f"{directory}/mrjob",
        "--output-dir",
        f"{directory}/counts",
        upload_dataset(dataset, directory),
    )
    return time_command(
        make_peer_command(
            "mrjob_count", "-r", "hadoop", "--python-bin", sys.executable, *fast_options, *paths
        )
    )


def time_mahout(dataset: ZipfDataset, directory: str) -> Timing:
    """Time seq2sparse and trainnb. The conversion to a SequenceFile is untimed."""
    jar = WORK_DIRECTORY / "mahout/mahout.jar"
    if not jar.exists():
        project = Path(__file__).parent / "peers/mahout"
        time_command(
            ["mvn", "--batch-mode", "--quiet", "--file", project, f"-Doutput={jar.parent}", "package"]
        )
    time_command(["hadoop", "jar", jar, "MahoutPeer", "convert", dataset.get_path(), f"{directory}/mahout"])
    return time_command(["hadoop", "jar", jar, "MahoutPeer", "train", f"{directory}/mahout"])


PEERS = {"mrjob": time_mrjob, "mahout": time_mahout}


@click.command()
@click.option("--size", default=200, help="Size of the training data, in MB. `large` uses ten times as much.")
@click.option("--only", default=",".join(BENCHMARKS), help="Comma-separated benchmarks to run after `train`.")
def main(size: int, only: str) -> None:
    names = only.split(",")
    if unknown_names := set(names) - set(BENCHMARKS):
        raise click.UsageError(f"No benchmark {min(unknown_names)!r}. Choose from: {', '.join(BENCHMARKS)}.")
    dataset = ZipfDataset(size * MB)
    directory = f"hdfs:///tmp/bench-{uuid.uuid4().hex}"
    try:
        model, timing, row = time_training(dataset, directory)
        rows = [row]
        if "predict" in names:
            rows += [time_prediction(dataset, model, shard_count, directory) for shard_count in (1, 4)]
        if "large" in names:
            rows.append(time_training(ZipfDataset(10 * dataset.byte_count), directory)[2])
        print_table("nbayes on YARN", ("Work", "Seconds", "Bytes shuffled per input byte"), rows)
        for name, time_peer in PEERS.items():
            if name in names:
                peer_timing = time_peer(dataset, directory)
                row = [
                    f"{timing.seconds:.1f}",
                    f"{peer_timing.seconds:.1f}",
                    format_speedup(timing, peer_timing, TARGET_SPEEDUP),
                ]
                print_table(f"Train {size:,} MB on YARN", ("nbayes, s", f"{name}, s", "Faster"), [row])
    finally:
        storage.remove(directory)


if __name__ == "__main__":
    main()
