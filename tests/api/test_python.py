"""The Python API, checked against batch prediction and scikit-learn."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB

import nbayes
from tests.support import generate_documents, predict_rows, write_tsv

ROWS = generate_documents(0, 600, signal=0.2)
LABELS, TEXTS = map(list, zip(*ROWS, strict=True))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("api")
    nbayes.train(write_tsv(directory / "data.tsv", ROWS), directory / "m", shards=2)
    return directory


def test_loaded_model_matches_batch_prediction_across_threads(directory):
    model = nbayes.load(directory / "m")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda text: model.predict([text], top=2, explain=True)[0], TEXTS))
    expected = predict_rows(directory / "data.tsv", directory / "m", top=2, explain=True)
    assert [{"id": row["id"]} | result for result, row in zip(results, expected, strict=True)] == [
        {"note": None} | row for row in expected
    ]
    assert model.predict([]) == []


def test_text_without_vocabulary_terms_gets_prior(directory):
    for row in nbayes.load(directory / "m").predict(["unheard of", "", None]):
        assert row == {
            "prediction": "c0",
            "probability": pytest.approx(LABELS.count("c0") / 600),
            "note": "no evidence",
        }


def test_evaluate_agrees_with_scikit_learn(directory):
    test_rows = generate_documents(1, 400, 6, signal=0.1)  # with a class that the model lacks
    actual = [label for label, _ in test_rows]
    path = write_tsv(directory / "test.tsv", test_rows)
    predicted = [row["prediction"] for row in predict_rows(path, directory / "m")]
    result = nbayes.evaluate(path, directory / "m")
    assert result["accuracy"] == pytest.approx(accuracy_score(actual, predicted))
    assert result["macro_f1"] == pytest.approx(f1_score(actual, predicted, average="macro"))
    top_confusion = result["confusions"][0]
    assert top_confusion["count"] == list(zip(actual, predicted, strict=True)).count(
        (top_confusion["actual"], top_confusion["predicted"])
    )


def test_estimator_works_in_cross_validation():
    assert is_classifier(nbayes.NaiveBayes())
    assert cross_val_score(nbayes.NaiveBayes(), TEXTS, LABELS, cv=3).min() > 0.5
    frame = pd.DataFrame(
        {"text": TEXTS, "hint": [label if index % 2 else "none" for index, label in enumerate(LABELS)]}
    )
    scores = cross_val_score(nbayes.NaiveBayes("multinomial"), frame, LABELS, cv=2, scoring="neg_log_loss")
    assert scores.min() > np.log(1 / 5)


def test_pickled_estimator_matches_gaussian_nb_with_integer_labels():
    X, y = load_iris(return_X_y=True)
    estimator = clone(nbayes.NaiveBayes("gaussian", prior={2: 0.5, 10: 0.2, 18: 0.3})).fit(X, 2 + 8 * y)
    expected = GaussianNB(priors=[0.5, 0.2, 0.3]).fit(X, 2 + 8 * y)
    unpickled = pickle.loads(pickle.dumps(estimator))
    assert unpickled.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-6)
    assert (unpickled.predict(X) == expected.predict(X)).all()


def test_estimator_works_without_scikit_learn():
    script = "import sys; sys.modules['sklearn'] = None; import nbayes\n"
    script += "print(nbayes.NaiveBayes().fit(['red apple', 'blue sky'] * 2, [1, 2] * 2).predict(['sky']))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[2]\n"
