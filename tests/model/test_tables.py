"""The methods on tables with categorical and numeric columns."""

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import nbayes
from tests.model.reference import assert_predictions_match
from tests.support import ROOT, export_counts, predict_rows

BOOKS_DIRECTORY = ROOT / "examples" / "books"


@pytest.mark.parametrize(("alpha", "expected_label"), [(0, "不喜欢"), (1, "喜欢")])
def test_books_example_matches_manual_calculation(tmp_path, alpha, expected_label):
    nbayes.train(
        BOOKS_DIRECTORY / "train.txt", tmp_path / "m", format="positional", method="categorical", alpha=alpha
    )
    row = predict_rows(BOOKS_DIRECTORY / "new.txt", tmp_path / "m", top=2, keep="record")[0]
    assert row["record"].endswith("计算机 中文 易 厚")
    assert row["prediction"] == expected_label
    assert (row["probability"], row["probability_2"]) == pytest.approx((16 / 31, 15 / 31), abs=1e-5)
    assert "喜欢\tv2\t中文\t5\n" in export_counts(tmp_path / "m")["dict2.txt"]


def test_missing_and_new_values_give_no_evidence(tmp_path):
    (tmp_path / "train.csv").write_text("colour,size,label\nred,big,a\nred,,a\nblue,big,a\nblue,small,b\n")
    (tmp_path / "test.csv").write_text("size,colour\nbig,\nbig,green\nhuge,green\n,red\n")
    nbayes.train(tmp_path / "train.csv", tmp_path / "m", method="categorical")
    rows = predict_rows(tmp_path / "test.csv", tmp_path / "m")
    probability_if_big = 3 / 4 * 3 / 4 / (3 / 4 * 3 / 4 + 1 / 4 * 1 / 3)
    assert [row["probability"] for row in rows[:3]] == pytest.approx(
        [probability_if_big, probability_if_big, 3 / 4], abs=1e-6
    )
    assert [row.get("note") for row in rows] == [None, None, "no evidence", None]


def test_blank_column_counts_as_missing_values(tmp_path):
    (tmp_path / "train.csv").write_text("colour,size,label\nred,big,a\nred,big,a\nblue,small,b\n")
    (tmp_path / "test.csv").write_text("colour,size\nred,\nblue,\n")
    nbayes.train(tmp_path / "train.csv", tmp_path / "m", method="categorical")
    rows = predict_rows(tmp_path / "test.csv", tmp_path / "m")
    assert [row["prediction"] for row in rows] == ["a", "b"]
    assert predict_rows(tmp_path / "test.csv", tmp_path / "m", ignore="size") == rows


@pytest.mark.parametrize("offset", [0, -1.7e9, 1.7e12])
def test_gaussian_moments_are_exact_at_any_offset(tmp_path, offset):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 900)
    frame = pd.DataFrame({"t": offset + rng.normal(labels, 1 + labels), "u": rng.normal(-labels, 2)})
    frame.assign(label=labels).to_parquet(tmp_path / "data.parquet")
    nbayes.train(tmp_path / "data.parquet", tmp_path / "m", method="gaussian", shards=2)
    centered = frame - [offset, 0]
    expected = GaussianNB().fit(centered, labels).predict_proba(centered)
    assert_predictions_match(
        predict_rows(tmp_path / "data.parquet", tmp_path / "m"), ["0", "1", "2"], expected
    )


@pytest.mark.parametrize("method", ["multinomial", "complement", "bernoulli", "gaussian", "auto"])
def test_mixed_table_uses_every_column_type(tmp_path, method):
    rng = np.random.default_rng(1)
    urgent, abroad, large = rng.integers(0, 2, (3, 1600))
    frame = pd.DataFrame(
        {
            "subject": [
                f"please {['look', 'hurry'][flag]} as this is the {rng.integers(4)}th time" for flag in urgent
            ],
            "country": np.array(["home", "away"])[abroad],
            "amount": rng.normal(100 + 900 * large, 10),
            "label": ["".join(map(str, flags)) for flags in zip(urgent, abroad, large, strict=True)],
        }
    )
    frame[:1200].to_csv(tmp_path / "train.csv", index=False)
    frame[1200:].to_json(tmp_path / "test.jsonl", orient="records", lines=True)
    nbayes.train(tmp_path / "train.csv", tmp_path / "m", method=method, shards=3)
    assert nbayes.evaluate(tmp_path / "test.jsonl", tmp_path / "m")["accuracy"] > 0.7  # Two columns give 0.5.
    rows = predict_rows(tmp_path / "test.jsonl", tmp_path / "m", explain=True)
    assert any("amount" in contribution["term"] for row in rows for contribution in row["reasons"])
