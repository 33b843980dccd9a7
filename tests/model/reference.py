"""scikit-learn's Naive Bayes, as the reference implementation."""

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB

METHODS = {"multinomial": MultinomialNB, "complement": ComplementNB, "bernoulli": BernoulliNB}


def predict_with_sklearn(method, train_rows, test_rows, **options):
    """Return the classes and the probabilities of `test_rows`. A row is a (label, text) tuple."""
    vectorizer = CountVectorizer(token_pattern=r"\w+")
    labels, texts = zip(*train_rows, strict=True)
    model = METHODS[method](**options).fit(vectorizer.fit_transform(texts), labels)
    return model.classes_.tolist(), model.predict_proba(vectorizer.transform(text for _, text in test_rows))


def assert_predictions_match(rows, classes, expected):
    """Assert equal labels, except for ties within rounding error, and probabilities within 1e-4."""
    probabilities = expected[np.arange(len(rows)), [classes.index(row["prediction"]) for row in rows]]
    assert len(rows) == len(expected)
    assert (probabilities >= expected.max(axis=1) - 1e-9).all()
    assert np.abs(probabilities - [row["probability"] for row in rows]).max() < 1e-4
