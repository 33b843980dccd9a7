"""Small end-to-end runs that, with the tests of features and counts, call every kernel.

test_bounds.py runs this file with bounds checking. Its name keeps pytest from collecting it otherwise.
"""

import pytest
import scipy.sparse

import nbayes
from nbayes.scoring.dictionary import Dictionary
from tests.support import generate_documents, generate_tickets, predict_rows, write_csv, write_tsv


@pytest.mark.parametrize(
    ("method", "class_count"), [("auto", 3), ("auto", 70), ("gaussian", 3), ("bernoulli", 3)]
)
def test_table_is_trained_and_predicted(tmp_path, method, class_count):
    rows = generate_tickets(0, 700, classes=class_count)
    for index, row in enumerate(rows):
        row["subject"] = f'Café, "{row["body"][:20]}"'
        row["amount"] = index % 97 / 8 if index % 10 else "NULL"
    data = write_csv(tmp_path / "data.csv", rows)
    model = tmp_path / "model"
    nbayes.train(data, model, method=method, shards=2, latest_by="id", gate=False)
    assert len(predict_rows(data, model, top=2, explain=True)) == len(rows)
    nbayes.predict(data, model, tmp_path / "predictions.csv", keep="subject")
    nbayes.suspects(data, model, tmp_path / "suspects.jsonl")


@pytest.mark.parametrize("method", ["auto", "multinomial"])
def test_text_is_predicted_in_one_pass_per_shard(tmp_path, monkeypatch, method):
    monkeypatch.setattr(Dictionary, "count_joinable_shards", lambda _: 1)
    rows = generate_documents(1, 700)
    data = write_tsv(tmp_path / "data.tsv", rows)
    nbayes.train(data, tmp_path / "model", method=method, shards=2)
    assert len(predict_rows(data, tmp_path / "model", explain=True)) == len(rows)
    assert len(nbayes.load(tmp_path / "model").predict(["w1 w2", "w1234x", ""])) == 3


def test_sparse_matrix_is_trained_and_predicted():
    matrix = scipy.sparse.random(60, 30, density=0.2, format="csr", random_state=0)
    estimator = nbayes.NaiveBayes("multinomial").fit(matrix, ["a", "b"] * 30)
    assert len(estimator.predict(matrix)) == 60
