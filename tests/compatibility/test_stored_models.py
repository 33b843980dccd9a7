"""Each archive is a model directory that a release wrote, from the model-written data.csv.

Never rewrite one; add another.
"""

import tarfile
from pathlib import Path

import pytest

import nbayes
from tests.support import export_counts, predict_rows, read_jsonl

DATA_DIRECTORY = Path(__file__).parent


@pytest.fixture(params=["format-1-auto", "format-1-gaussian", "format-2-auto"])
def extracted_directory(request, tmp_path):
    with tarfile.open(DATA_DIRECTORY / f"{request.param}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def assert_predictions_unchanged(extracted_directory):
    actual = predict_rows(DATA_DIRECTORY / "data.csv", extracted_directory / "model")
    expected = read_jsonl(extracted_directory / "predictions.jsonl")
    assert [row["prediction"] for row in actual] == [row["prediction"] for row in expected]
    assert [row["probability"] for row in actual] == pytest.approx(
        [row["probability"] for row in expected], abs=1e-6
    )


def test_stored_model_predicts_as_its_release_did(extracted_directory):
    assert_predictions_unchanged(extracted_directory)


def test_stored_model_supports_export_retraining_and_rollback(extracted_directory):
    original_counts = export_counts(extracted_directory / "model")
    method = nbayes.inspect(extracted_directory / "model")["method"]
    assert original_counts["dict2.txt"] == (extracted_directory / "dict2.txt").read_text(encoding="utf-8")
    assert (
        nbayes.train(DATA_DIRECTORY / "data.csv", extracted_directory / "model", method=method)["current"]
        == 2
    )
    assert export_counts(extracted_directory / "model") == original_counts
    assert nbayes.rollback(extracted_directory / "model") == 1
    assert "Accuracy" in nbayes.report(extracted_directory / "model", version=1)
    assert_predictions_unchanged(extracted_directory)
