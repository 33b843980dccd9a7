"""Labels and keys are compared as values: in data, in settings, and against stored versions."""

import os
import unicodedata

import pytest

import nbayes
from nbayes.config.setting_values import parse_prior_weights
from nbayes.config.settings import parse_settings
from nbayes.errors import DataError, SettingError
from nbayes.pipeline.training import count_cache
from nbayes.readers import conversion
from nbayes.schema.values import strip_whitespace
from tests.support import generate_documents, generate_tickets, predict_rows, read_jsonl, write_csv

MULTINOMIAL = {"method": "multinomial"}


def create_rows(seed, classes, row_count=90):
    rows = generate_tickets(seed, row_count, classes=len(classes), terms=30, signal=0.8)
    return [row | {"label": classes[int(row["label"][1:])]} for row in rows]


def get_class_counts(model):
    return nbayes.inspect(model)["documents"]


def test_exports_with_different_label_forms_share_classes(tmp_path):
    write_csv(tmp_path / "data/a.csv", create_rows(0, ["1", "true", "café"]))
    write_csv(tmp_path / "data/b.csv", create_rows(1, ["1.0", "True", "cafe\u0301\u00a0"]))
    settings = {"rename": "1.0=one", "prior": "one=1,TRUE=2,cafe\u0301=3", "target_recall": {True: 0.5}}
    nbayes.train(tmp_path / "data", tmp_path / "m", **MULTINOMIAL | settings)
    assert list(get_class_counts(tmp_path / "m")) == ["café", "one", "true"]


def test_directory_names_are_normalized(tmp_path):
    for index, (label, text) in enumerate(generate_documents(0, 20, classes=2)):
        name = unicodedata.normalize("NFD" if index % 2 else "NFC", {"c0": "café", "c1": "thé"}[label])
        (tmp_path / "data" / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name / f"{index}.txt").write_text(text)
    nbayes.train(tmp_path / "data", tmp_path / "m", **MULTINOMIAL)
    assert list(get_class_counts(tmp_path / "m")) == ["café", "thé"]


def test_settings_name_classes_by_value():
    assert parse_settings({"rename": {1.0: True, "2.0": "2", 3: "1.0"}}).label_renames == {
        "1": "true",
        "3": "true",
    }
    assert parse_settings({"target_recall": "1.0=0.8"}).recall_targets == {"1": 0.8}
    assert parse_prior_weights(parse_settings({"prior": {False: 1, 2: 3}}).prior) == {"false": 1, "2": 3}
    assert parse_prior_weights('{"1.0": 1, "1.10": 2}') == {"1": 1, "1.10": 2}


@pytest.mark.parametrize(
    "settings", [{"rename": ["1=a", "1.0=b"]}, {"prior": "1=1,1.0=2"}, {"target_recall": "1=0.5,1.0=0.6"}]
)
def test_conflicting_values_for_one_class_are_rejected(settings):
    with pytest.raises(SettingError, match="the class '1' is given both"):
        parse_settings(settings)


@pytest.mark.parametrize(
    ("classes", "stored_classes"),
    [(["1.0", "True"], ["1", "true"]), (["1", "1.0"], ["'1.0'", "1"])],
)
def test_estimator_returns_the_callers_classes(classes, stored_classes):
    texts = ["red rose", "blue sky"]
    estimator = nbayes.NaiveBayes("multinomial", prior=dict.fromkeys(classes, 1)).fit(texts * 3, classes * 3)
    assert estimator.predict(texts).tolist() == classes
    assert list(estimator.model_.classes) == stored_classes


def test_keys_are_matched_by_value(tmp_path):
    def write_keys(name, keys, label):
        rows = [{"ticket": key, "text": "some words", "label": label} for key in keys]
        write_csv(tmp_path / "data" / name, rows)

    write_keys("2020-01-01.csv", ["1001", "café", "007", "1.1", "NULL", "12e45", "5"], "old")
    write_keys("2020-01-02.csv", ["1001.0", "cafe\u0301\u00a0", "7", "1.10", "NULL"], "new")
    write_csv(tmp_path / "data/fixes.csv", [{"ticket": "5.0", "label": "True"}])
    nbayes.train(tmp_path / "data", tmp_path / "m", latest_by="ticket", **MULTINOMIAL)
    assert get_class_counts(tmp_path / "m") == {"new": 5, "old": 4, "true": 1}


def test_rounded_keys_are_an_error_only_where_keys_are_matched(tmp_path):
    rows = [row | {"at": "2020-01-01"} for row in create_rows(0, ["a", "b"])]
    rows[40]["id"] = "3.60001E+11"
    write_csv(tmp_path / "data/export.csv", rows)
    settings = MULTINOMIAL | {"time": "at"}
    nbayes.train(tmp_path / "data", tmp_path / "m", **settings)
    message = r"export\.csv: the key '3\.60001E\+11' in column 'id'"
    with pytest.raises(DataError, match=message):
        nbayes.train(tmp_path / "data", tmp_path / "m", latest_by="id", **settings)
    write_csv(tmp_path / "data/fixes.csv", [{"id": "T0-1", "label": "a"}])
    with pytest.raises(DataError, match=message):
        nbayes.train(tmp_path / "data", tmp_path / "m", **settings)


@pytest.mark.parametrize(
    ("older_name", "newer_name"),
    [
        ("2020-01-05-morning.csv", "2020-01-05-evening.csv"),
        ("2020-01-05/export.csv", "2020-01-05/export (1).csv"),
    ],
)
def test_newer_file_of_the_same_date_wins(tmp_path, older_name, newer_name):
    data = tmp_path / "data"
    older_file = write_csv(data / older_name, create_rows(0, ["a", "b"]))
    newer_file = write_csv(data / newer_name, create_rows(0, ["b", "c"]))
    os.utime(older_file, (1000, 1000))
    os.utime(newer_file, (2000, 2000))
    nbayes.train(data, tmp_path / "m", latest_by="id", **MULTINOMIAL)
    assert list(get_class_counts(tmp_path / "m")) == ["b", "c"]
    older_file.touch()
    with pytest.raises(nbayes.Refused, match="would bring back 90 superseded rows"):
        nbayes.train(data, tmp_path / "m", latest_by="id", **MULTINOMIAL)


@pytest.fixture
def legacy_model(tmp_path, monkeypatch):
    """A model whose classes and cached counts are not normalized, as before format 3. Row 0 is mislabeled."""
    rows = create_rows(0, ["1.0", "True", "2.0"], 300)
    rows[0]["label"] = "True" if rows[0]["label"] == "1.0" else "1.0"
    write_csv(tmp_path / "data/a.csv", rows)
    with monkeypatch.context() as patch:
        patch.setattr(conversion, "normalize_labels", strip_whitespace)
        patch.setattr(count_cache, "PARSER_VERSION", 1)
        nbayes.train(tmp_path / "data", tmp_path / "m", **MULTINOMIAL)
    return tmp_path / "m"


def test_legacy_classes_are_predicted_as_stored_and_matched_by_value(tmp_path, legacy_model, caplog):
    data = write_csv(tmp_path / "test.csv", create_rows(1, ["1", "TRUE", "2.0"]))
    assert {row["prediction"] for row in predict_rows(data, legacy_model)} == {"1.0", "True", "2.0"}
    assert nbayes.evaluate(data, legacy_model)["accuracy"] == 1
    assert "the model lacks" not in caplog.text
    nbayes.suspects(tmp_path / "data", legacy_model, tmp_path / "list.jsonl")
    assert [row["id"] for row in read_jsonl(tmp_path / "list.jsonl")] == ["T0-0"]


def test_retraining_a_legacy_model_recounts_and_passes_the_gate(tmp_path, legacy_model):
    write_csv(tmp_path / "data/b.csv", create_rows(1, ["1", "true", "2"], 300))
    outcome = nbayes.train(tmp_path / "data", legacy_model, **MULTINOMIAL)
    assert outcome["status"] == "promoted"
    assert nbayes.inspect(legacy_model)["live_accuracy"] == 1
    assert not nbayes.inspect(legacy_model)["changes"]
    assert list(get_class_counts(legacy_model)) == ["1", "2", "true"]
