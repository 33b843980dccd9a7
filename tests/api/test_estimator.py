"""`NaiveBayes` as a scikit-learn estimator."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import nbayes
from nbayes import NaiveBayes
from tests.support import generate_documents, predict_rows, write_tsv

LABELS, TEXTS = map(list, zip(*generate_documents(0, 300), strict=True))
NEW_TEXTS = [text for _, text in generate_documents(1, 50)]
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "auto's tuning downweights duplicate rows"
}


@pytest.mark.filterwarnings("ignore:.*does not inherit", "ignore::sklearn.exceptions.SkipTestWarning")
def test_estimator_passes_sklearn_checks():
    results = check_estimator(NaiveBayes(), expected_failed_checks=EXPECTED_FAILURES)
    assert sum(result["status"] == "passed" for result in results) >= 53


@pytest.mark.parametrize(
    ("method", "reference"),
    [
        ("auto", MultinomialNB),
        ("multinomial", MultinomialNB),
        ("complement", ComplementNB),
        ("bernoulli", BernoulliNB),
    ],
)
@pytest.mark.parametrize(
    "vectorizer",
    [CountVectorizer(), TfidfVectorizer(), HashingVectorizer(n_features=4096, alternate_sign=False)],
)
def test_estimator_matches_sklearn_after_vectorizer(method, reference, vectorizer):
    def fit_and_predict(estimator):
        return make_pipeline(vectorizer, estimator).fit(TEXTS, LABELS).predict_log_proba(NEW_TEXTS)

    expected = fit_and_predict(reference(alpha=0.3))
    assert fit_and_predict(NaiveBayes(method, alpha=0.3)) == pytest.approx(expected, abs=1e-4)


def test_estimator_works_in_parallel_grid_search():
    search = GridSearchCV(NaiveBayes("multinomial"), {"alpha": [0.1, 1e6]}, cv=2, n_jobs=2).fit(TEXTS, LABELS)
    assert search.best_params_ == {"alpha": 0.1}


def test_estimator_works_in_calibration():
    assert CalibratedClassifierCV(NaiveBayes(), cv=2).fit(TEXTS, LABELS).score(TEXTS, LABELS) > 0.8


def test_estimator_matches_columns_by_name_and_preserves_classes():
    frame = pd.DataFrame({"x": np.arange(40.0) % 4, "kind": ["p", "q"] * 20})
    y = [10, 9, 10, -1] * 10
    estimator = NaiveBayes().fit(frame, y)
    assert (estimator.n_features_in_, list(estimator.feature_names_in_)) == (2, ["x", "kind"])
    assert estimator.predict(frame[["kind", "x"]]).tolist() == y
    ambiguous_labels = ["", "NULL", " a", "a"] * 10
    assert NaiveBayes().fit(frame, ambiguous_labels).predict(frame).tolist() == ambiguous_labels


def test_save_writes_a_usable_model_directory(tmp_path):
    estimator = NaiveBayes().fit(TEXTS, LABELS)
    assert [estimator.save(tmp_path / "m"), estimator.save(tmp_path / "m")] == [1, 2]
    predictions = predict_rows(write_tsv(tmp_path / "new.tsv", generate_documents(1, 50)), tmp_path / "m")
    assert [row["prediction"] for row in predictions] == estimator.predict(NEW_TEXTS).tolist()
    assert (
        nbayes.train(write_tsv(tmp_path / "a.tsv", generate_documents(0, 400)), tmp_path / "m")["current"]
        == 3
    )
