"""The textbook methods match scikit-learn on public data sets."""

import gzip

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.preprocessing import OrdinalEncoder

import nbayes
from tests.model.reference import METHODS, assert_predictions_match, predict_with_sklearn
from tests.support import get_public_dataset_path, predict_rows, write_tsv


@pytest.fixture(scope="module")
def newsgroups(tmp_path_factory):
    """20 Newsgroups without its few non-ASCII characters, so that both tokenizers agree."""
    directory = tmp_path_factory.mktemp("20news")
    splits = []
    for name in ("train", "test"):
        content = gzip.decompress(get_public_dataset_path(f"text/20news/{name}.tsv.gz").read_bytes())
        splits.append([line.split("\t", 1) for line in content.decode("ascii", "ignore").split("\n") if line])
        write_tsv(directory / f"{name}.tsv", splits[-1])
    return directory, *splits


def write_table_splits(directory, name, *, numeric):
    """Write a data set's numeric or other columns, and return training features, labels and test features."""
    train, test = (
        pd.read_csv(get_public_dataset_path(f"tables/{name}/{split}.csv"), keep_default_na=False)
        for split in ("train", "test")
    )
    columns = [column for column in train.columns[:-1] if (train[column].dtype.kind in "if") == numeric]
    for frame, split in ((train, "train"), (test, "test")):
        frame[[*columns, "label"]].replace("?", "unknown").to_csv(directory / f"{split}.csv", index=False)
    return train[columns], train["label"], test[columns]


@pytest.mark.parametrize("method", METHODS)
def test_text_methods_match_sklearn(newsgroups, method):
    directory, train_rows, test_rows = newsgroups
    nbayes.train(directory / "train.tsv", directory / method, method=method, shards=3)
    predictions = predict_rows(directory / "test.tsv", directory / method)
    assert_predictions_match(predictions, *predict_with_sklearn(method, train_rows, test_rows))


@pytest.mark.parametrize("name", ["car", "mushroom", "house_votes_84", "adult"])
def test_categorical_matches_sklearn(tmp_path, name):
    train, labels, test = write_table_splits(tmp_path, name, numeric=False)
    encoder = OrdinalEncoder().fit(train)
    reference = CategoricalNB().fit(encoder.transform(train), labels)
    nbayes.train(tmp_path / "train.csv", tmp_path / "m", method="categorical", shards=2)
    predictions = predict_rows(tmp_path / "test.csv", tmp_path / "m")
    assert_predictions_match(
        predictions, reference.classes_.tolist(), reference.predict_proba(encoder.transform(test))
    )


@pytest.mark.parametrize("name", ["iris", "adult"])
def test_gaussian_matches_sklearn(tmp_path, name):
    train, labels, test = write_table_splits(tmp_path, name, numeric=True)
    reference = GaussianNB().fit(train.astype(np.float64), labels)
    nbayes.train(tmp_path / "train.csv", tmp_path / "m", method="gaussian", shards=2)
    predictions = predict_rows(tmp_path / "test.csv", tmp_path / "m")
    assert_predictions_match(predictions, reference.classes_.tolist(), reference.predict_proba(test))
