"""The headline figures: nbayes compared with its peers."""

import json
import statistics
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import (
    GB,
    MB,
    MODEL,
    MULTINOMIAL,
    OUTPUT,
    PEER_MODEL,
    Timing,
    add_timings,
    format_speedup,
    get_or_create,
    make_nbayes_command,
    make_peer_command,
    print_table,
    remove_paths,
    time_command,
    time_prediction,
    time_repeatedly,
    time_training,
)
from benchmarks.zipf import ZipfDataset

HEADINGS = "Work", "nbayes", "Peer", "Its figures", "Ratio"


def compare_with_fastest_peers() -> None:
    """Compare with the tools that people choose for speed. Conversion to a peer's format is untimed."""
    train_path = ZipfDataset(GB).get_path()
    predict_path = ZipfDataset(200 * MB, seed=1).get_path()
    test_path = ZipfDataset(20 * MB, seed=2).get_path()
    duckdb = time_peer_training("duckdb_count", train_path, PEER_MODEL)
    multinomial = time_training(train_path, *MULTINOMIAL)
    auto = time_training(train_path)
    prediction = time_prediction(predict_path)
    accuracy = json.loads(
        time_command(make_nbayes_command("evaluate", test_path, "--model", MODEL, "--json")).stdout
    )["accuracy"]

    vw = time_peer_training("vowpal_wabbit", "train", _convert_to_vw(train_path), PEER_MODEL, 20)
    vw_prediction = time_repeatedly(
        make_peer_command("vowpal_wabbit", "predict", _convert_to_vw(predict_path), PEER_MODEL, OUTPUT)
    )
    time_command(make_peer_command("vowpal_wabbit", "predict", _convert_to_vw(test_path), PEER_MODEL, OUTPUT))
    with _convert_to_vw(test_path).open() as lines, OUTPUT.open() as labels:
        vw_accuracy = statistics.mean(
            line.split()[0] == label.strip() for line, label in zip(lines, labels, strict=True)
        )

    fasttext = time_peer_training("fast_text_defaults", "train", _convert_to_fasttext(train_path), PEER_MODEL)
    fasttext_test = make_peer_command(
        "fast_text_defaults", "test", _convert_to_fasttext(test_path), PEER_MODEL
    )
    fasttext_accuracy = float(time_command(fasttext_test).stdout)

    remove_paths(MODEL, PEER_MODEL, OUTPUT)
    workload = f"train, 1 GB: {accuracy:.2%} right"
    rows = [
        _make_row("train, 1 GB", auto, "DuckDB's bare count", duckdb, target=2.5),
        _make_row("train multinomial, 1 GB", multinomial, "DuckDB's bare count", duckdb, target=3.5),
        _make_row(workload, auto, f"Vowpal Wabbit: {vw_accuracy:.2%}", vw, target=7),
        _make_row(workload, auto, f"fastText: {fasttext_accuracy:.2%}", fasttext, target=7),
        _make_row("predict, 200 MB", prediction, "Vowpal Wabbit", vw_prediction, target=5),
    ]
    print_table("Speed", HEADINGS, rows)


def compare_with_naive_bayes_peers() -> None:
    """Compare with other implementations of multinomial Naive Bayes."""
    train_path = ZipfDataset(200 * MB).get_path()
    predict_path = ZipfDataset(100 * MB, seed=1).get_path()
    training = time_training(train_path, *MULTINOMIAL)
    spark = time_peer_training("spark", train_path, PEER_MODEL)
    sklearn_training, sklearn_prediction = _time_scikit_learn(train_path, predict_path)
    rows = [
        _make_row("train, 200 MB", training, "Spark MLlib", spark, target=12),
        _make_row("train, 200 MB", training, "scikit-learn", sklearn_training, target=20),
        _make_row(
            "predict, 100 MB", time_prediction(predict_path), "scikit-learn", sklearn_prediction, target=15
        ),
    ]
    remove_paths(MODEL, PEER_MODEL, OUTPUT)
    print_table("Multinomial", HEADINGS, rows)


def compare_on_many_classes() -> None:
    """scikit-learn needs about 40 bytes per class and term, so 24 GiB limits the vocabulary to 200,000."""
    train_path = ZipfDataset(100 * MB, class_count=2000, term_count=200_000).get_path()
    predict_path = ZipfDataset(20 * MB, seed=1, class_count=2000, term_count=200_000).get_path()
    timing = add_timings(time_training(train_path, *MULTINOMIAL), time_prediction(predict_path))
    sklearn = add_timings(*_time_scikit_learn(train_path, predict_path))
    remove_paths(MODEL, PEER_MODEL, OUTPUT)
    memory_ratio = sklearn.peak_bytes / timing.peak_bytes
    ratio = f"{format_speedup(timing, sklearn, 20)}, in 1/{memory_ratio:.0f} of its memory"
    print_table(
        "2,000 classes", HEADINGS, [("train 100 MB, predict 20 MB", timing, "scikit-learn", sklearn, ratio)]
    )


def time_peer_training(name: str, *arguments: object) -> Timing:
    """Return the timing of the peer script `name`, with PEER_MODEL removed before each run."""
    return time_repeatedly(make_peer_command(name, *arguments), lambda: remove_paths(PEER_MODEL))


def _time_scikit_learn(train_path: Path, predict_path: Path) -> tuple[Timing, Timing]:
    training = time_peer_training("scikit_learn", "train", train_path, PEER_MODEL)
    return training, time_repeatedly(
        make_peer_command("scikit_learn", "predict", predict_path, PEER_MODEL, OUTPUT)
    )


def _make_row(
    workload: str, timing: Timing, peer_name: str, peer_timing: Timing, target: float
) -> tuple[object, ...]:
    return workload, timing, peer_name, peer_timing, format_speedup(timing, peer_timing, target)


def _convert_to_vw(tsv_path: Path) -> Path:
    return _convert_labels(tsv_path, ".vw", lambda label: b"%d | " % (int(label[1:]) + 1))


def _convert_to_fasttext(tsv_path: Path) -> Path:
    return _convert_labels(tsv_path, ".fasttext", lambda label: b"__label__%s " % label)


def _convert_labels(tsv_path: Path, extension: str, format_label: Callable[[bytes], bytes]) -> Path:
    def write_file(path: Path) -> None:
        with tsv_path.open("rb") as lines, path.open("wb") as file:
            file.writelines(
                format_label(label) + text for label, text in (line.split(b"\t", 1) for line in lines)
            )

    return get_or_create(tsv_path.with_suffix(extension), write_file)
