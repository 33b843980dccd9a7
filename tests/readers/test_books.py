"""The ten-book example, whose probabilities are computed by hand, through the command line."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BOOKS_DIRECTORY = Path(__file__).parents[2] / "examples" / "books"


def run_nbayes(*arguments):
    subprocess.run([Path(sys.executable).with_name("nbayes"), *arguments], check=True)


@pytest.mark.parametrize(("alpha", "expected_class"), [("0", "不喜欢"), ("1", "喜欢")])
def test_book_prediction_matches_hand_calculation(tmp_path, alpha, expected_class):
    model = tmp_path / "model"
    output = tmp_path / "out.jsonl"
    options = ["--format", "positional", "--method", "categorical", "--alpha", alpha]
    run_nbayes("train", BOOKS_DIRECTORY / "train.txt", "--model", model, *options)
    run_nbayes(
        "predict", BOOKS_DIRECTORY / "new.txt", "--model", model, "--keep", "record", "--output", output
    )
    row = json.loads(output.read_bytes())
    assert (row["record"], row["prediction"]) == ("? 计算机 中文 易 厚", expected_class)
    assert row["probability"] == pytest.approx(16 / 31, abs=1e-6)
