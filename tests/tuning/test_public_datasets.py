"""Accuracy on real data. Each minimum is about half a percentage point below the measured accuracy."""

import pytest

from tests.support import get_public_dataset_path


@pytest.mark.parametrize(
    ("name", "min_accuracy"),
    [("text/banking77", 0.917), ("text/waimai_10k", 0.898), ("tables/adult", 0.859), ("tables/car", 0.92)],
)
def test_auto_accuracy_and_calibration(train_model, name, min_accuracy):
    directory = get_public_dataset_path(name)
    metrics = train_model(*directory.glob("train.*")).evaluate(next(directory.glob("test.*")))

    assert metrics.accuracy > min_accuracy
    assert metrics.calibration_error < 0.04
