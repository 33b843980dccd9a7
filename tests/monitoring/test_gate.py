"""Refusals and promotions by the gate. benchmarks/gate.py measures it on real data."""

import numpy as np
import pytest

import nbayes
from tests.support import (
    generate_documents,
    generate_tickets,
    predict_rows,
    shuffle_labels,
    write_csv,
    write_tsv,
)

ROWS = generate_documents(0, 2000)


@pytest.mark.parametrize("method", ["multinomial", "auto"])
@pytest.mark.parametrize(
    ("new_rows", "expected_reason"),
    [
        (ROWS[:600], "rows fell from 2,000 to 600"),
        ([row for row in ROWS if row[0] != "c4"], "class 'c4'"),
        (ROWS + shuffle_labels(generate_documents(1, 200)), "scrambled"),
        (shuffle_labels(ROWS), "accuracy on held-out rows fell"),
    ],
)
def test_gate_refuses_bad_overwritten_file(tmp_path, method, new_rows, expected_reason):
    data = write_tsv(tmp_path / "data.tsv", ROWS)
    model = tmp_path / "m"
    nbayes.train(data, model, method=method)
    write_tsv(data, new_rows)
    for _ in range(2):  # The second run finds the stored version.
        with pytest.raises(nbayes.Refused, match=expected_reason):
            nbayes.train(data, model, method=method)
    assert [version["status"] for version in nbayes.list_versions(model)] == ["current", "refused"]
    assert nbayes.train(data, model, method=method, gate=False) == {
        "status": "promoted",
        "version": 2,
        "current": 2,
        "reasons": [],
    }


def test_gate_refuses_worse_model_of_same_data(tmp_path):
    data = write_tsv(tmp_path / "data.tsv", ROWS)
    nbayes.train(data, tmp_path / "m", method="multinomial")
    with pytest.raises(nbayes.Refused, match="held-out rows right, down from"):
        nbayes.train(data, tmp_path / "m", method="multinomial", alpha=300)
    with pytest.raises(nbayes.Refused, match=r"below 100\.0%"):
        nbayes.train(data, tmp_path / "other", method="multinomial", min_accuracy=1)


@pytest.mark.parametrize("method", ["multinomial", "auto"])
def test_gate_passes_ordinary_runs_with_long_tail_of_classes(tmp_path, method):
    rng = np.random.default_rng(0)
    for day in range(6):
        labels = (5000 ** rng.random(2500)).astype(int)
        rows = [
            (
                f"c{label}",
                " ".join(
                    [
                        *(f"w{label}x{index}" for index in rng.integers(0, 6, 2)),
                        *map(str, rng.integers(0, 900, 5)),
                    ]
                ),
            )
            for label in labels
        ]
        write_tsv(tmp_path / "data" / f"{day}.tsv", rows)
        (tmp_path / "data" / f"{day - 3}.tsv").unlink(missing_ok=True)
        assert nbayes.train(tmp_path / "data", tmp_path / "m", method=method)["status"] == "promoted"


def test_gate_refuses_shuffled_rare_positives_despite_high_accuracy(tmp_path):
    rows = generate_documents(0, 5940, classes=1) + generate_documents(1, 60, classes=1, first_class=1)
    nbayes.train(write_tsv(tmp_path / "data.tsv", rows), tmp_path / "m")
    with pytest.raises(nbayes.Refused, match=r"'c1'"):
        nbayes.train(write_tsv(tmp_path / "data.tsv", shuffle_labels(rows)), tmp_path / "m")
    assert nbayes.inspect(tmp_path / "m", version=2)["expected_accuracy"] > 0.98


def test_gate_refuses_first_version_at_chance_level(tmp_path):
    with pytest.raises(nbayes.Refused, match="no better than guessing"):
        nbayes.train(write_tsv(tmp_path / "a.tsv", shuffle_labels(ROWS)), tmp_path / "m")
    test_data = write_tsv(tmp_path / "b.tsv", generate_documents(1, 99))
    assert nbayes.evaluate(test_data, tmp_path / "m", version=1)["rows"] == 99


def test_gate_skips_chance_test_on_few_rows(tmp_path):
    data = write_tsv(tmp_path / "data.tsv", shuffle_labels(ROWS[:60]))
    assert nbayes.train(data, tmp_path / "m")["current"] == 1


def test_gate_refuses_slow_decay_until_manual_promotion(tmp_path):
    data = tmp_path / "data"
    model = tmp_path / "m"
    rng = np.random.default_rng(0)

    def train_on_day(day):
        noise_rate = 0.03 * (day - 4)
        rows = generate_documents(day, 300)
        rows = [
            ("c0" if label == "c1" and rng.random() < noise_rate else label, text) for label, text in rows
        ]
        write_tsv(data / f"{day}.tsv", rows)
        (data / f"{day - 5}.tsv").unlink(missing_ok=True)
        try:
            return nbayes.train(data, model)["status"]
        except nbayes.Refused as refusal:
            return str(refusal)

    refused_day, message = next(
        (day, message) for day in range(16) if (message := train_on_day(day)) != "promoted"
    )
    assert refused_day > 5
    assert "'c1'" in message
    assert f"{refused_day}.tsv" in message
    nbayes.promote(model)
    assert train_on_day(refused_day + 1) == "promoted"


def test_gate_passes_misrouted_rows_with_correct_labels(tmp_path):
    data = tmp_path / "data"
    model = tmp_path / "m"
    nbayes.train(write_tsv(data / "0.tsv", ROWS).parent, model)
    rows = generate_documents(1, 6000)
    predictions = predict_rows(write_tsv(tmp_path / "new.tsv", rows), model)
    misclassified = [
        row for row, prediction in zip(rows, predictions, strict=True) if prediction["prediction"] != row[0]
    ]
    assert len(misclassified) > 100
    write_tsv(data / "1.tsv", misclassified[:300])
    assert nbayes.train(data, model)["status"] == "promoted"
    assert nbayes.inspect(model)["live_accuracy"] == 0


@pytest.mark.parametrize("change", [{"ignore": "answer"}, {"prior": "uniform"}, {"rename": {"c1": "c0"}}])
def test_gate_passes_changed_settings_and_following_run(tmp_path, change):
    for day, settings in enumerate([{}, change, change]):
        rows = [row | {"answer": row["label"].upper()} for row in generate_tickets(day, 1000, signal=0.1)]
        write_csv(tmp_path / "data" / f"{day}.csv", rows)
        assert nbayes.train(tmp_path / "data", tmp_path / "m", **settings)["status"] == "promoted"
