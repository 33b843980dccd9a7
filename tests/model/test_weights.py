"""Training with row weights."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import GaussianNB, MultinomialNB

import nbayes
from tests.support import drop_columns, export_counts, generate_tickets, predict_rows, read_jsonl, write_csv

ROWS = [
    row | {"size": len(row["body"]) / 3, "times": index % 4} for index, row in enumerate(generate_tickets(0))
]


@pytest.mark.parametrize("method", ["multinomial", "complement", "bernoulli", "categorical", "gaussian"])
def test_integer_weights_equal_repeated_rows(tmp_path, method):
    repeated = drop_columns([row for row in ROWS for _ in range(row["times"])], "times")
    for half in range(2):  # The second run is incremental.
        write_csv(tmp_path / "days" / f"{half}.csv", ROWS[half::2])
        nbayes.train(
            tmp_path / "days", tmp_path / "weighted", method=method, weight="times", shards=2, gate=False
        )
    nbayes.train(write_csv(tmp_path / "b.csv", repeated), tmp_path / "plain", method=method, gate=False)
    assert export_counts(tmp_path / "weighted") == export_counts(tmp_path / "plain")
    assert predict_rows(tmp_path / "b.csv", tmp_path / "weighted") == predict_rows(
        tmp_path / "b.csv", tmp_path / "plain"
    )
    assert nbayes.inspect(tmp_path / "weighted")["rows"]["weightless"] == 50


def test_fractional_weights_match_sklearn():
    rng = np.random.default_rng(0)
    labels = [row["label"] for row in ROWS]
    weights = rng.random(200) * 3
    counts = TfidfVectorizer().fit_transform(row["body"] for row in ROWS)
    for method, reference_class, features in (
        ("multinomial", MultinomialNB, counts),
        ("gaussian", GaussianNB, rng.normal(size=(200, 3))),
    ):
        actual, expected = (
            estimator.fit(features, labels, sample_weight=weights).predict_proba(features)
            for estimator in (nbayes.NaiveBayes(method), reference_class())
        )
        assert actual == pytest.approx(expected, abs=1e-5)


def test_auto_is_invariant_to_the_scale_of_weights(tmp_path):
    probabilities = []
    for scale in (1, 1024):
        rows = [row | {"times": scale * (5 if row["label"] == "c4" else 0.25)} for row in ROWS]
        nbayes.train(write_csv(tmp_path / "a.csv", rows), tmp_path / f"m{scale}", weight="times")
        probabilities.append(
            nbayes.load(tmp_path / f"m{scale}").predict_proba(
                [{"body": "w1 w2", "channel": "a", "size": 15}]
            )[0]
        )
    assert probabilities[0] == pytest.approx(probabilities[1], abs=1e-3)
    assert probabilities[0].argmax() == 4


def test_invalid_weight_rejects_its_row(tmp_path):
    rows = [row | {"times": weight} for row, weight in zip(ROWS, [-1, "", "heavy", *[1] * 197], strict=True)]
    nbayes.train(write_csv(tmp_path / "a.csv", rows), tmp_path / "m", weight="times", max_rejected=0.1)
    assert [row["line"] for row in read_jsonl(*tmp_path.glob("m/versions/*/rejected.jsonl"))] == [2, 3, 4]


def test_extreme_weights_raise(tmp_path):
    for weight in (1e9, 1e-7):
        with pytest.raises(nbayes.NBayesError, match="too far from 1"):
            nbayes.train(
                write_csv(tmp_path / "a.csv", [row | {"times": weight} for row in ROWS]),
                tmp_path / "m",
                weight="times",
            )
