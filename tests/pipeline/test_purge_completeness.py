"""purge either leaves an erased row's words in no file that nbayes keeps, or fails."""

import json
import os
import shutil
from contextlib import closing

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import nbayes
from nbayes.config.settings import Settings
from nbayes.errors import DataError, ModelError
from nbayes.pipeline.context import RunContext
from nbayes.registry import leases
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.run_records import read_run_records
from tests.readers.delta_support import delete_rows_by_vector
from tests.support import generate_tickets, snapshot_directory, write_csv

SECRET = "zorbulax"
SECRET_ROW = {"id": "T-x", "body": f"{SECRET} pays late", "channel": "a", "label": "c0"}


@pytest.fixture
def model(tmp_path):
    return tmp_path / "models" / "m"


@pytest.fixture
def data(tmp_path):
    write_csv(tmp_path / "data" / "2030-01-01.csv", generate_tickets(0))
    return tmp_path / "data"


def train(data, model, **settings):
    return nbayes.train(data, model, method="multinomial", **settings)


def find_secret(model):
    return [path for path, content in snapshot_directory(model.parent).items() if SECRET.encode() in content]


def assert_purge_fails(model, message):
    expected = snapshot_directory(model.parent)
    with pytest.raises(ModelError, match=message):
        nbayes.purge(model)
    assert snapshot_directory(model.parent) == expected


def assert_purge_erases(model):
    assert find_secret(model)
    result = nbayes.purge(model)
    assert find_secret(model) == []
    assert nbayes.report(model)
    return result


@pytest.mark.parametrize("uses_vector", [False, True])
def test_delta_delete_requires_retraining(tmp_path, model, uses_vector):
    table = tmp_path / "table"
    configuration = {"delta.enableDeletionVectors": "true"} if uses_vector else None
    write_deltalake(
        table, pa.Table.from_pylist([SECRET_ROW, *generate_tickets(0)]), configuration=configuration
    )
    train(table, model)
    if uses_vector:
        delete_rows_by_vector(table, [0])
    else:
        DeltaTable(table).delete("id = 'T-x'")
    assert_purge_fails(model, r"Version 1 serves, and was trained on .*\.parquet")
    train(table, model)
    assert assert_purge_erases(model)["versions"] == [1]


def test_file_replaced_with_same_size_and_time_requires_retraining(data, model):
    path = write_csv(data / "extra.csv", [SECRET_ROW])
    train(data, model)
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(SECRET.encode(), b"x" * len(SECRET)))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_purge_fails(model, r"extra\.csv")
    train(data, model)
    assert_purge_erases(model)


def test_deleted_data_directory_requires_retraining(data, model):
    train(data, model)
    shutil.rmtree(data)
    assert_purge_fails(model, "no longer in the training data")


@pytest.mark.parametrize("outcome", ["refused", "failed", "rolled back"])
def test_file_dropped_from_patterns_must_leave_serving_version(tmp_path, data, model, outcome):
    extra = write_csv(tmp_path / "extra.csv", [SECRET_ROW])
    train([data, extra], model)
    if outcome == "rolled back":
        train(data, model)
        nbayes.rollback(model)
    else:
        with pytest.raises(nbayes.Refused if outcome == "refused" else DataError):
            train(data, model, **({"min_accuracy": 1} if outcome == "refused" else {"label": "absent"}))
    assert_purge_fails(model, r"extra\.csv")
    train(data, model)
    nbayes.promote(model)
    assert_purge_erases(model)


def test_refused_version_of_dropped_file_is_erased_with_its_reasons(tmp_path, data, model):
    train(data, model)
    other = write_csv(tmp_path / f"{SECRET}.csv", [SECRET_ROW, *generate_tickets(1, 20)])
    with pytest.raises(nbayes.Refused, match=SECRET):
        train(other, model)
    assert train(data, model)["status"] == "unchanged"
    assert assert_purge_erases(model)["versions"] == [2]
    assert [entry.action for entry in ModelRegistry(model).promotion_log.read_entries()] == [
        "promoted",
        "refused",
    ]


def test_versions_of_unchanged_files_are_retained(data, model):
    train(data, model)
    write_csv(data / "2030-01-02.csv", generate_tickets(1))
    train(data, model)
    write_csv(data / "2030-01-03.csv", generate_tickets(2))
    with pytest.raises(nbayes.Refused):
        train(data, model, min_accuracy=1)
    expected = ModelRegistry(model).promotion_log.read_entries()
    assert nbayes.purge(model)["versions"] == []
    assert ModelRegistry(model).promotion_log.read_entries() == expected
    assert read_run_records(ModelRegistry(model))["train"].reasons == expected[-1].reasons


def test_superseded_row_is_erased(data, model):
    write_csv(data / "2030-01-02.csv", [SECRET_ROW])
    train(data, model, latest_by="id")
    write_csv(data / "2030-01-03.csv", [SECRET_ROW | {"body": "redacted"}])
    assert_purge_fails(model, r"2030-01-03\.csv, which may supersede")
    train(data, model, latest_by="id")
    assert_purge_erases(model)


def test_overridden_label_is_erased(data, model):
    rows = [row | {"label": SECRET} for row in generate_tickets(1, 6)]
    write_csv(data / "2030-01-02.csv", rows)
    train(data, model)
    write_csv(data / "2030-01-03.csv", [{"id": row["id"], "label": "c0"} for row in rows])
    assert_purge_fails(model, r"2030-01-03\.csv, which may supersede or relabel")
    train(data, model)
    assert_purge_erases(model)


def test_class_of_deleted_rows_is_erased_from_records(data, model):
    rows = [SECRET_ROW | {"label": SECRET, "body": f"{SECRET} w{index}"} for index in range(30)]
    path = write_csv(data / "extra.csv", rows)
    train(data, model)
    nbayes.predict(path, model, data.parent / "predictions.csv")
    path.unlink()
    write_csv(data / "new.csv", [*generate_tickets(1), SECRET_ROW | {"body": "w1 w2"}])
    with pytest.raises(nbayes.Refused, match=SECRET):
        train(data, model)
    nbayes.promote(model)
    assert_purge_erases(model)


def test_failed_training_stays_failed_without_its_message(data, model):
    rows = [row | {"weight": "1"} for row in generate_tickets(0)]
    write_csv(data / "2030-01-01.csv", rows)
    train(data, model, weight="weight")
    path = write_csv(data / f"{SECRET}.csv", [row | {"weight": "heavy"} for row in generate_tickets(1)])
    with pytest.raises(DataError, match=SECRET):
        train(data, model, weight="weight")
    path.unlink()
    (model / "last-runs" / ".nbayes-0.tmp").write_text(SECRET)
    (model / "journal" / "000002.json").write_text('{"reasons": ["' + SECRET)
    assert_purge_erases(model)
    assert read_run_records(ModelRegistry(model))["train"].status == "failed"


def test_frame_model_is_purged_and_its_serving_version_named(model):
    train(pd.DataFrame([SECRET_ROW, *generate_tickets(0)]), model)
    frame = pd.DataFrame(generate_tickets(0))
    with pytest.raises(nbayes.Refused):
        train(frame, model, min_accuracy=1)
    assert_purge_fails(model, "the frame that was last passed")
    train(frame, model)
    result = assert_purge_erases(model)
    assert result["versions"] == [1, 2]
    assert result["warnings"][0].startswith("Version 3 serves, and holds every row of the frame")


def test_saved_estimator_is_purged(data, model):
    write_csv(data / "extra.csv", [SECRET_ROW])
    train(data, model)
    for rows in ([SECRET_ROW, *generate_tickets(0)], generate_tickets(0)):
        frame = pd.DataFrame(rows)
        nbayes.NaiveBayes("multinomial").fit(frame["body"], frame["label"]).save(model)
    assert assert_purge_erases(model)["versions"] == [1, 2]


def test_ad_hoc_runs_are_deleted_unless_one_is_running(tmp_path, data, model):
    train(data, model)
    ad_hoc_directory = model.with_name("m.trials") / "manual"
    ad_hoc_data = write_csv(tmp_path / "ad_hoc.csv", [SECRET_ROW, *generate_tickets(1)])
    train(ad_hoc_data, ad_hoc_directory / "model")
    with closing(RunContext("predict", ad_hoc_data, ad_hoc_directory / "model", Settings())) as context:
        context.acquire_lease()
        assert_purge_fails(model, r"m\.trials/manual/model is in use")
    assert assert_purge_erases(model)["trials"] == [str(ad_hoc_directory)]


def test_work_directory_that_cannot_be_deleted_fails_purge(data, model, monkeypatch):
    train(data, model)
    directory = model / "work" / "train-killed"
    write_csv(directory / "sample.csv", [SECRET_ROW])
    os.utime(directory, (0, 0))

    def deny_access(path):
        raise PermissionError(path)

    with monkeypatch.context() as patch:
        patch.setattr(leases, "release_lease", deny_access)
        assert_purge_fails(model, "train-killed may hold rows")
    assert_purge_erases(model)


def test_version_without_stored_patterns_is_checked_by_its_files(data, model):
    train(data, model)
    path = model / "versions" / "000001" / "inputs.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"patterns": []}))
    shutil.rmtree(model / "last-runs")
    assert not any(nbayes.purge(model).values())
    write_csv(data / "2030-01-01.csv", generate_tickets(0)[1:])
    assert_purge_fails(model, r"2030-01-01\.csv")
