"""Precision and recall targets, taxonomy levels, and precision-recall curves."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import nbayes
from tests.support import generate_documents, predict_rows, run_cli, write_tsv

parametrize_method = pytest.mark.parametrize("method", ["auto", "multinomial"])


def generate_imbalanced_rows(seed, row_count):
    rows = generate_documents(seed, row_count, classes=8, signal=0.12)
    return [("fraud" if label == "c7" else "ok", text) for label, text in rows]


def generate_taxonomy_rows(seed, row_count):
    """Return rows whose labels are paths, one of them short. The last word indicates only the top level."""
    rows = []
    for label, text in generate_documents(seed, row_count, classes=12, signal=0.1):
        index = int(label[1:])
        path = "a" if index == 4 else f"{'abc'[index // 4]}/{index // 2}/{index}"
        rows.append((path, f"{text} top{index // 4 + len(text) % 2}"))
    return rows


def find_deepest_confident_branch(classes, probabilities, min_probability):
    best = (None, probabilities.max())
    for depth in (1, 2, 3):
        sums = Counter()
        for label, probability in zip(classes, probabilities, strict=True):
            sums["/".join(label.split("/")[:depth])] += probability
        branch, probability = sums.most_common(1)[0]
        if probability >= min_probability:
            best = (branch, probability)
    return best


@parametrize_method
def test_target_precision_holds_on_new_rows(tmp_path, method):
    new_rows = generate_documents(99, 10_000, signal=0.15)
    for seed in range(6):
        data = write_tsv(tmp_path / "a.tsv", generate_documents(seed, 3000, signal=0.15))
        model = tmp_path / f"m{seed}"
        nbayes.train(data, model, method=method, target_precision=0.93, shards=2)
        predictions = nbayes.load(model).predict([text for _, text in new_rows])
        is_correct = [
            row["prediction"] == label
            for row, (label, _) in zip(predictions, new_rows, strict=True)
            if row["prediction"]
        ]
        coverage = len(is_correct) / len(new_rows)
        assert np.mean(is_correct) >= 0.93
        assert 0.3 < coverage < 0.95
    assert all(row["best_guess"] for row in predictions)
    answered = nbayes.evaluate(write_tsv(tmp_path / "new.tsv", new_rows), model)["answered"]
    assert answered["coverage"] == pytest.approx(coverage, abs=0.005)
    assert answered["accuracy"] == pytest.approx(np.mean(is_correct), abs=0.005)


@parametrize_method
def test_target_recall_holds_without_changing_probabilities(tmp_path, method, caplog):
    new_rows = generate_imbalanced_rows(99, 6000)
    data = write_tsv(tmp_path / "a.tsv", generate_imbalanced_rows(0, 8000))
    test_data = write_tsv(tmp_path / "new.tsv", new_rows)
    nbayes.train(data, tmp_path / "m", method=method, target_recall="fraud=0.9", shards=2)
    assert "For a recall of 90% of 'fraud'" in caplog.text
    fraud_metrics = nbayes.evaluate(test_data, tmp_path / "m")["classes"][0]
    assert 0.9 <= fraud_metrics["recall"] < 0.99
    assert fraud_metrics["precision"] > 0.1

    predictions = predict_rows(test_data, tmp_path / "m", explain=True)
    model = nbayes.load(tmp_path / "m")
    expected = [
        probabilities[model.classes.index(row["prediction"])]
        for probabilities, row in zip(
            model.predict_proba([text for _, text in new_rows]), predictions, strict=True
        )
    ]
    assert [row["probability"] for row in predictions] == pytest.approx(expected, abs=1e-6)
    assert min(expected) < 0.4
    assert all(row["margin"] >= 0 for row in predictions)


@pytest.mark.parametrize("row_count", [4, 100])
def test_unreachable_target_warns_and_abstains(tmp_path, caplog, row_count):
    data = write_tsv(tmp_path / "a.tsv", generate_documents(1, row_count, signal=0.1))
    nbayes.train(data, tmp_path / "m", target_precision=0.999, gate=False)
    assert "can't be promised" in caplog.text
    assert {row["prediction"] for row in predict_rows(data, tmp_path / "m")} == {None}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target_recall": "c9=0.5"}, "no class 'c9'"),
        ({"target_recall": "c0"}, "CLASS=RECALL"),
        ({"target_recall": {"c0": 80}}, "CLASS=RECALL"),
        ({"target_precision": 97}, "target_precision"),
        ({"levels": "/"}, "levels"),
    ],
)
def test_invalid_target_raises(tmp_path, settings, message):
    with pytest.raises(nbayes.NBayesError, match=message):
        nbayes.train(write_tsv(tmp_path / "a.tsv", generate_documents(0, 50)), tmp_path / "m", **settings)


@parametrize_method
@pytest.mark.parametrize("min_probability", [0.3, 0.8])
@pytest.mark.usefixtures("any_pass_count")
def test_deepest_confident_level_is_independent_of_sharding(tmp_path, method, min_probability):
    new_rows = generate_taxonomy_rows(1, 300)
    data = write_tsv(tmp_path / "a.tsv", generate_taxonomy_rows(0, 1500))
    test_data = write_tsv(tmp_path / "b.tsv", new_rows)
    nbayes.train(data, tmp_path / "unsharded", method=method, levels="/")
    model = nbayes.load(tmp_path / "unsharded")
    expected = [
        find_deepest_confident_branch(model.classes, probabilities, min_probability)
        for probabilities in model.predict_proba([text for _, text in new_rows])
    ]
    predictions = predict_rows(test_data, tmp_path / "unsharded", min_probability=min_probability)
    assert [row["prediction"] for row in predictions] == [branch for branch, _ in expected]
    assert [row["probability"] for row in predictions] == pytest.approx(
        [probability for _, probability in expected], abs=1e-6
    )
    assert len({str(branch).count("/") for branch, _ in expected}) == 3
    for name, training_levels in (("contiguous", "/"), ("balanced", None)):
        nbayes.train(data, tmp_path / name, method=method, levels=training_levels, shards=5)
        assert (
            predict_rows(test_data, tmp_path / name, min_probability=min_probability, levels="/")
            == predictions
        )


def test_levels_increase_coverage_and_are_evaluated_separately(tmp_path):
    data = write_tsv(tmp_path / "a.tsv", generate_taxonomy_rows(0, 3000))
    test_data = write_tsv(tmp_path / "b.tsv", generate_taxonomy_rows(1, 3000))
    results = []
    for levels in (None, "/"):
        nbayes.train(data, tmp_path / "m", target_precision=0.9, levels=levels)
        results.append(nbayes.evaluate(test_data, tmp_path / "m"))
    flat, hierarchical = results
    assert hierarchical["answered"]["accuracy"] >= 0.9
    assert hierarchical["answered"]["coverage"] > flat["answered"]["coverage"] + 0.1
    top, middle, leaf = (level["accuracy"] for level in hierarchical["levels"])
    assert top > middle > leaf == hierarchical["accuracy"]
    assert (
        "Level 2, at least"
        in run_cli("evaluate", test_data, "--model", tmp_path / "m", "--class", "a").stdout
    )


@pytest.mark.parametrize(
    "generate_rows",
    [generate_imbalanced_rows, partial(generate_documents, classes=14, signal=0.15)],
    ids=["binary", "multiclass"],
)
def test_curves_and_areas_match_sklearn(tmp_path, generate_rows):
    model_path = tmp_path / "m"
    nbayes.train(
        write_tsv(tmp_path / "a.tsv", generate_rows(0, 2000)), model_path, method="multinomial", shards=2
    )
    new_rows = [(label, f"{text} n{index}") for index, (label, text) in enumerate(generate_rows(1, 2000))]
    result = nbayes.evaluate(write_tsv(tmp_path / "b.tsv", new_rows), model_path)
    model = nbayes.load(model_path)
    probabilities = model.predict_proba([text for _, text in new_rows])[:, 0]
    is_positive = np.array([label == model.classes[0] for label, _ in new_rows])
    curve = result["classes"][0]["curve"]
    assert len(curve) > 8
    for point in curve:
        is_predicted = probabilities >= point["min_probability"]
        assert point["precision"] == pytest.approx(is_positive[is_predicted].mean(), abs=1e-4)
        assert point["recall"] == pytest.approx(is_predicted[is_positive].mean(), abs=1e-4)
    expected_areas = (None, None)
    if generate_rows is generate_imbalanced_rows:
        expected_areas = (
            roc_auc_score(is_positive, probabilities),
            average_precision_score(is_positive, probabilities),
        )
    assert (result["roc_auc"], result["average_precision"]) == pytest.approx(expected_areas, abs=1e-3)
    assert "Precision" in run_cli("inspect", "--model", model_path, "--class", model.classes[0]).stdout
