"""Finding label issues by leave-one-out scoring."""

import csv
import gzip
import random
import shutil

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

import nbayes
from nbayes.config.settings import Settings
from nbayes.pipeline.label_issues.search import find_label_issues
from tests.support import (
    export_counts,
    generate_documents,
    generate_tickets,
    get_public_dataset_path,
    read_jsonl,
    run_cli,
    run_config,
    write_config,
    write_csv,
    write_tsv,
)


def list_suspects(data, model, **settings):
    nbayes.suspects(data, model, output := model.parent / "suspects.jsonl", **settings)
    return read_jsonl(output)


@pytest.mark.parametrize(("shards", "weighted"), [(1, False), (4, True)])
@pytest.mark.usefixtures("any_pass_count")
def test_margins_match_leave_one_out_refits(tmp_path, shards, weighted):
    labels, texts = map(np.array, zip(*generate_documents(0, 80, classes=4, signal=0.2), strict=True))
    weights = 1 + np.arange(80) % 3 if weighted else np.ones(80, int)
    expected = {}
    for row in range(80):
        is_other_row = np.arange(80) != row
        vectorizer = CountVectorizer()
        model = MultinomialNB().fit(
            vectorizer.fit_transform(texts[is_other_row]), labels[is_other_row], weights[is_other_row]
        )
        log_probabilities = dict(
            zip(model.classes_, model.predict_log_proba(vectorizer.transform([texts[row]]))[0], strict=True)
        )
        if (best_label := max(log_probabilities, key=log_probabilities.get)) != labels[row]:
            expected[str(row)] = (
                best_label,
                labels[row],
                pytest.approx(log_probabilities[best_label] - log_probabilities[labels[row]], abs=2e-4),
            )
    rows = [
        {"id": index, "text": texts[index], "label": labels[index], "w": weights[index]}
        for index in range(80)
    ]
    options = {"weight" if weighted else "ignore": "w", "shards": shards, "method": "multinomial"}
    nbayes.train(data := write_csv(tmp_path / "a.csv", rows), tmp_path / "m", **options)
    issues = list_suspects(data, tmp_path / "m")
    assert len(issues) > 10
    assert {row["id"]: (row["label"], row["given_label"], row["margin"]) for row in issues} == expected
    assert [row["margin"] for row in issues] == sorted((row["margin"] for row in issues), reverse=True)
    assert all(
        contribution["term"] in texts[int(row["id"])].split()
        for row in issues
        for contribution in row["reasons"]
    )


@pytest.mark.parametrize("method", ["auto", "bernoulli", "gaussian"])
def test_reviewed_list_corrects_the_labels(tmp_path, method):
    rows = [
        {"ticket": row.pop("id"), "team": row.pop("label"), "size": index % 7} | row
        for index, row in enumerate(generate_tickets(0, 400, words=30, terms=30, signal=0.6))
    ]
    noisy_rows = [row | {"team": "c4" if row["team"] == "c0" else "c0"} for row in rows[:8]] + rows[8:]
    options = {"label": "team", "id": "ticket", "method": method}
    nbayes.train(
        write_csv(tmp_path / "data" / "2030-01-01.csv", noisy_rows).parent, tmp_path / "m", **options
    )
    process = run_cli(
        "suspects",
        tmp_path / "data",
        "--model",
        tmp_path / "m",
        "--output",
        tmp_path / "list.csv",
        "--keep",
        "body",
    )
    assert "among 400 rows" in process.stderr
    with (tmp_path / "list.csv").open() as file:
        reviewed_rows = list(csv.DictReader(file))[:8]
    assert {row["id"]: row["team"] for row in reviewed_rows} == {
        row["ticket"]: row["team"] for row in rows[:8]
    }
    write_csv(tmp_path / "data" / "2030-01-02.csv", reviewed_rows)
    nbayes.train(tmp_path / "data", tmp_path / "m", **options)
    nbayes.train(write_csv(tmp_path / "correct.csv", rows), tmp_path / "correct", **options)
    assert export_counts(tmp_path / "m") == export_counts(tmp_path / "correct")
    assert not {row["id"] for row in list_suspects(tmp_path / "data", tmp_path / "m")} & {
        row["id"] for row in reviewed_rows
    }


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.usefixtures("any_pass_count")
def test_issue_with_a_very_large_margin_is_listed(tmp_path, shards):
    rows = [
        {"id": index, "size": 1000 * (index % 3) + index / 1000, "label": "abc"[index % 3]}
        for index in range(90)
    ]
    nbayes.train(write_csv(tmp_path / "a.csv", rows), tmp_path / "m", method="gaussian", shards=shards)
    rows[0]["size"] = 2000
    rows[1]["label"] = ""
    (issue,) = list_suspects(write_csv(tmp_path / "b.csv", rows), tmp_path / "m")
    assert (issue["id"], issue["given_label"], issue["label"]) == ("0", "a", "c")
    assert issue["margin"] > 1e8


def test_pipeline_run_lists_suspects_without_replacing_other_files(tmp_path):
    file = write_config(tmp_path, suspects="suspects.parquet")
    for _ in range(2):
        run_config(file, "retrain")
    assert (tmp_path / "suspects.parquet").stat().st_size
    shutil.copy(file, tmp_path / "notes.csv")
    for output, message in (("labelled/list.csv", "training data"), ("notes.csv", "won't be replaced")):
        with pytest.raises(nbayes.NBayesError, match=message):
            run_config(write_config(tmp_path, suspects=output), "retrain")


def test_randomly_changed_labels_rank_first(tmp_path):
    with gzip.open(get_public_dataset_path("text/banking77/train.tsv.gz"), "rt", encoding="utf-8") as file:
        rows = [line.rstrip("\n").split("\t") for line in file]
    rng = random.Random(1)
    classes = sorted({label for label, _ in rows})
    changed_rows = rng.sample(range(len(rows)), 300)
    for row in changed_rows:
        rows[row][0] = rng.choice([label for label in classes if label != rows[row][0]])
    nbayes.train(data := write_tsv(tmp_path / "a.tsv", rows), tmp_path / "m")
    top_rows = [int(row["id"].rpartition(":")[2]) - 1 for row in list_suspects(data, tmp_path / "m")[:300]]
    assert len(set(top_rows) & set(changed_rows)) >= 255


def test_summary_has_every_listed_term(tmp_path):
    rows = generate_documents(0, 300, signal=0.8)
    data = write_tsv(
        tmp_path / "data.tsv", [*rows, ("c4", next(text for label, text in rows if label == "c0"))]
    )
    nbayes.train(data, tmp_path / "model", method="multinomial")
    result = find_label_issues(data, tmp_path / "model", output := tmp_path / "suspects.jsonl", Settings())

    expected = [reason["term"] for reason in read_jsonl(output)[0]["reasons"]]
    assert expected
    assert result.top_label_issues[0].terms == expected
