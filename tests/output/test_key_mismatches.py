"""A row that lacks a feature and has an unknown key gets a note, whatever it is read from."""

import io
import json

import pandas as pd
import pytest

import nbayes
from nbayes.config.settings import Settings
from nbayes.pipeline.prediction.stream import predict_stream
from tests.support import generate_documents, predict_rows, read_jsonl, write_csv

NOTE = "missing feature 'body' and unknown key 'description'"
COMPLETE_ROW = {"subject": "w1", "body": "w2 w3", "channel": "a"}
RENAMED_ROW = {"subject": "w1", "description": "w2 w3", "channel": "a"}
ROWS_AND_NOTES = [
    *[(COMPLETE_ROW, None)] * 40,  # more rows than the JSON Lines reader takes its keys from
    (RENAMED_ROW, NOTE),
    (COMPLETE_ROW | {"description": "w9"}, None),
    ({"subject": "w1", "channel": "a"}, None),
    ({"subject": "w1", "channel": "a", "id": "7", "label": "c0", "agent": "x"}, None),
    (COMPLETE_ROW | {"channel": None, "description": "w9"}, None),
    (
        {"subject": "w1", "body": "w2", "chanel": "a"},
        "missing feature 'channel' and unknown key 'chanel'",
    ),
    (
        {"description": "w2"},
        "no evidence; missing feature 'subject', 'body', 'channel' and unknown key 'description'",
    ),
]


def write_jsonl(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def get_notes(results):
    return [result.get("note") for result in results]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    rows = [
        {"subject": text[:12], "body": text, "channel": "abc"[len(text) % 3], "agent": "x", "label": label}
        for label, text in generate_documents(0, 200)
    ]
    data = write_csv(directory / "a.csv", rows)
    nbayes.train(
        data, directory / "model", method="multinomial", text=["subject", "body"], ignore="agent", shards=2
    )
    return directory / "model"


def test_dicts_files_and_stdin_have_the_same_notes(model, tmp_path):
    rows, expected = map(list, zip(*ROWS_AND_NOTES, strict=True))
    data = write_jsonl(tmp_path / "new.jsonl", rows)
    predict_stream(io.BytesIO(data.read_bytes()), model, str(tmp_path / "out.jsonl"), Settings())
    assert get_notes(nbayes.load(model).predict(rows)) == expected
    assert get_notes(nbayes.load(model).predict(iter(rows))) == expected
    assert get_notes(predict_rows(data, model)) == expected
    assert get_notes(read_jsonl(tmp_path / "out.jsonl")) == expected


def test_notes_keep_their_rows_across_batches(model):
    notes = get_notes(nbayes.load(model).predict([COMPLETE_ROW] * 2100 + [RENAMED_ROW, COMPLETE_ROW]))
    assert notes == [None] * 2100 + [NOTE, None]


def test_tables_with_a_renamed_column_have_notes(model, tmp_path):
    loaded = nbayes.load(model)
    assert get_notes(loaded.predict(RENAMED_ROW)) == [NOTE]
    assert get_notes(loaded.predict(pd.DataFrame([RENAMED_ROW]))) == [NOTE]
    assert get_notes(loaded.predict(pd.DataFrame([COMPLETE_ROW, RENAMED_ROW]))) == [None, NOTE]
    assert get_notes(predict_rows(write_csv(tmp_path / "new.csv", [RENAMED_ROW]), model)) == [NOTE]


@pytest.mark.parametrize("settings", [{"ignore": "body"}, {"ignore": "description"}, {"keep": "description"}])
def test_columns_named_by_a_setting_cause_no_note(model, tmp_path, settings):
    data = write_jsonl(tmp_path / "new.jsonl", [RENAMED_ROW])
    assert get_notes(predict_rows(data, model, **settings)) == [None]


def test_key_case_may_differ_between_dicts(model):
    first, second = nbayes.load(model).predict(
        [COMPLETE_ROW, {"subject": "w1", "Body": "w2 w3", "channel": "a"}]
    )
    assert second == first


def test_predict_proba_warns(model, caplog):
    nbayes.load(model).predict_proba([COMPLETE_ROW, RENAMED_ROW])
    assert caplog.messages == [f"Row 1: {NOTE}."]


def test_nested_keys_are_compared_by_path(tmp_path):
    rows = [
        {"fields": {"subject": text[:12], "body": text}, "label": label}
        for label, text in generate_documents(0, 100)
    ]
    model = tmp_path / "model"
    nbayes.train(
        write_jsonl(tmp_path / "a.jsonl", rows),
        model,
        method="multinomial",
        text=["fields.subject", "fields.body"],
    )
    rows = [{"fields": {"subject": "w1", key: "w2"}} for key in ("body", "description")]
    expected = [None, "missing feature 'fields.body' and unknown key 'fields.description'"]
    assert get_notes(nbayes.load(model).predict(rows)) == expected
    assert get_notes(predict_rows(write_jsonl(tmp_path / "new.jsonl", rows), model)) == expected
