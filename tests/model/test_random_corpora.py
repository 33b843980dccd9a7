"""The textbook methods, sharding and explanations, on generated text."""

import math

import numpy as np
import pytest

import nbayes
from nbayes.counts import segments
from tests.model.reference import METHODS, assert_predictions_match, predict_with_sklearn
from tests.support import generate_documents, predict_rows, write_tsv


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("seed", "class_count", "alpha", "shard_count"), [(0, 2, 1, 1), (1, 7, 0.3, 3), (2, 90, 2.5, 70)]
)
@pytest.mark.usefixtures("any_pass_count")
def test_methods_match_sklearn(tmp_path, method, seed, class_count, alpha, shard_count):
    train_data = generate_documents(seed, 900, class_count, signal=0.1)
    test_data = [*generate_documents(seed + 10, 200, class_count), ("c0", "unheard")]
    nbayes.train(
        write_tsv(tmp_path / "train.tsv", train_data),
        tmp_path / "m",
        method=method,
        alpha=alpha,
        shards=shard_count,
    )
    labels, expected = predict_with_sklearn(method, train_data, test_data, alpha=alpha)
    assert_predictions_match(
        predict_rows(write_tsv(tmp_path / "test.tsv", test_data), tmp_path / "m"), labels, expected
    )
    assert nbayes.load(tmp_path / "m").predict_proba([text for _, text in test_data]) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("method", ["multinomial", "bernoulli"])
@pytest.mark.parametrize(
    ("prior", "options"),
    [("uniform", {"fit_prior": False}), ("c0=1,c1=2,c2=7", {"class_prior": [0.1, 0.2, 0.7]})],
)
def test_priors_match_sklearn(tmp_path, method, prior, options):
    train_data = generate_documents(3, 300, 3, signal=0.05)
    test_data = generate_documents(4, 100, 3, signal=0.05)
    nbayes.train(write_tsv(tmp_path / "train.tsv", train_data), tmp_path / "m", method=method, prior=prior)
    assert_predictions_match(
        predict_rows(write_tsv(tmp_path / "test.tsv", test_data), tmp_path / "m"),
        *predict_with_sklearn(method, train_data, test_data, **options),
    )


@pytest.mark.parametrize("method", METHODS)
def test_zero_alpha_gives_no_nan(tmp_path, method):
    train_data = write_tsv(tmp_path / "train.tsv", [("a", "x y"), ("a", "x"), ("b", "x z z"), ("c", "")])
    nbayes.train(train_data, tmp_path / "m", method=method, alpha=0, shards=2)
    rows = predict_rows(
        write_tsv(tmp_path / "test.tsv", [("", "x y"), ("", "y z"), ("", "new")]), tmp_path / "m", top=3
    )
    assert rows[0]["prediction"] == "a"
    for row in rows:
        assert math.fsum(row[name] for name in row if name.startswith("probability")) == pytest.approx(
            1, abs=1e-6
        )


def test_multinomial_matches_manual_calculation(tmp_path):
    train_data = write_tsv(tmp_path / "train.tsv", [("a", "x x y"), ("a", "x"), ("b", "y z")])
    nbayes.train(train_data, tmp_path / "m", method="multinomial")
    joint_a = 2 / 3 * 4 / 7 * 1 / 7
    joint_b = 1 / 3 * 1 / 5 * 2 / 5
    assert nbayes.load(tmp_path / "m").predict(["x z unknown"])[0]["probability"] == pytest.approx(
        joint_a / (joint_a + joint_b), abs=1e-6
    )


@pytest.mark.parametrize("shard_count", [1, 2, 3])
@pytest.mark.usefixtures("any_pass_count")
def test_tie_goes_to_the_smallest_label(tmp_path, shard_count):
    train_data = write_tsv(tmp_path / "train.tsv", [("b", "x y"), ("c", "x y"), ("a", "x y")])
    nbayes.train(train_data, tmp_path / "m", method="multinomial", shards=shard_count)
    row = predict_rows(train_data, tmp_path / "m", top=3)[0]
    assert [row["prediction"], row["prediction_2"], row["prediction_3"]] == ["a", "b", "c"]


@pytest.mark.parametrize("method", ["multinomial", "auto"])
def test_dictionary_larger_than_memory_is_scored_in_ranges(tmp_path, monkeypatch, method):
    monkeypatch.setattr(segments, "CHUNK_ENTRIES", 2000)
    monkeypatch.setattr(segments, "BLOCK_ENTRIES", 1000)
    data = write_tsv(
        tmp_path / "data.tsv", generate_documents(5, 4000, 12, terms=10**7, words=40, signal=0.05)
    )
    nbayes.train(data, tmp_path / "m", method=method, shards=1)
    sizes = nbayes.inspect(tmp_path / "m", terms=0)
    assert sizes["shard_sizes"][0]["bytes"] + 8 * sizes["terms"] > 1 << 19
    test_data = write_tsv(tmp_path / "test.tsv", generate_documents(6, 300, 12, terms=10**7, signal=0.05))
    assert predict_rows(test_data, tmp_path / "m", memory="1MB", explain=True) == predict_rows(
        test_data, tmp_path / "m", explain=True
    )


@pytest.mark.parametrize("method", ["multinomial", "complement", "bernoulli", "auto"])
@pytest.mark.usefixtures("any_pass_count")
def test_contributions_are_independent_of_sharding_and_sum_to_margin(tmp_path, method):
    data = write_tsv(tmp_path / "data.tsv", generate_documents(7, 600, 6, signal=0.15))
    predictions = []
    for shard_count in (1, 6):
        nbayes.train(data, tmp_path / f"m{shard_count}", method=method, shards=shard_count)
        predictions.append(predict_rows(data, tmp_path / f"m{shard_count}", explain=True, top=2))
    assert predictions[0] == predictions[1]
    for row in predictions[1]:
        assert row["runner_up"] == row["prediction_2"]
        assert [contribution["term"] for contribution in row["reasons"][-2:]] == ["prior", "all other terms"]
        assert sum(contribution["weight"] for contribution in row["reasons"]) == pytest.approx(
            row["margin"], abs=1e-5
        )
        if row["probability_2"] > 1e-12:
            assert row["margin"] == pytest.approx(np.log(row["probability"] / row["probability_2"]), abs=1e-4)


def test_contributions_match_manual_calculation(tmp_path):
    train_data = write_tsv(tmp_path / "train.tsv", [("a", "x x x y"), ("a", "x"), ("b", "y z")])
    nbayes.train(train_data, tmp_path / "m", method="multinomial", shards=2)
    contributions = {
        contribution["term"]: contribution["weight"]
        for contribution in nbayes.load(tmp_path / "m").predict(["X z x"], explain=True)[0]["reasons"]
    }
    expected = {"x": 2 * np.log(5 / 8 * 5), "prior": np.log(2), "all other terms": np.log(1 / 8 / (2 / 5))}
    assert contributions == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("class_count", "shard_count"), [(2, 1), (30, 4), (300, 300)])
def test_shards_are_balanced_and_take_at_most_eight_bytes_per_entry(tmp_path, class_count, shard_count):
    data = write_tsv(tmp_path / "data.tsv", generate_documents(8, 3000, class_count, terms=10**6))
    nbayes.train(data, tmp_path / "m", method="multinomial", shards=shard_count)
    sizes = nbayes.inspect(tmp_path / "m", terms=0)
    assert sizes["bytes_per_pair"] <= 8
    if shard_count < class_count:
        shard_bytes = [shard["bytes"] for shard in sizes["shard_sizes"]]
        assert max(shard_bytes) < 1.2 * min(shard_bytes)
