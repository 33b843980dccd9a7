"""Frames and streams as data, and a model that reloads from its directory."""

import runpy
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient

import nbayes
from nbayes.readers import frames
from nbayes.readers.sources.factory import open_source
from nbayes.serving import reloading
from tests.support import (
    ROOT,
    drop_columns,
    export_counts,
    generate_documents,
    generate_tickets,
    predict_rows,
    write_csv,
    write_tsv,
)

ROWS = drop_columns(generate_tickets(0), "id")
FRAME_FACTORIES = {
    "pandas": lambda: pd.DataFrame(ROWS, index=range(500, 700)),
    "polars": lambda: pl.DataFrame(ROWS),
    "duckdb": lambda: duckdb.from_arrow(pa.Table.from_pylist(ROWS)),
    "reader": lambda: pa.Table.from_pylist(ROWS).to_reader(7),
}


@pytest.mark.parametrize("create_frame", FRAME_FACTORIES.values(), ids=FRAME_FACTORIES)
def test_frame_or_stream_gives_the_results_of_its_file(tmp_path, create_frame):
    file = write_csv(tmp_path / "a.csv", ROWS)
    for name, data in (("file", file), ("frame", create_frame())):
        nbayes.train(data, tmp_path / name, method="multinomial")
    assert export_counts(tmp_path / "frame") == export_counts(tmp_path / "file")
    predictions = predict_rows(create_frame(), tmp_path / "frame")
    assert drop_columns(predictions, "id") == drop_columns(predict_rows(file, tmp_path / "file"), "id")
    assert drop_columns(predictions, "id") == drop_columns(
        nbayes.load(tmp_path / "frame").predict(create_frame()), "note"
    )
    assert predictions[0]["id"] == "table:1"
    assert nbayes.evaluate(create_frame(), tmp_path / "frame")["accuracy"] > 0.9


def test_stream_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(frames, "ROW_GROUP_BYTES", 1 << 20)
    baseline_bytes = pa.total_allocated_bytes()
    allocated_bytes = []

    def generate_batches():
        for _ in range(100):
            allocated_bytes.append(pa.total_allocated_bytes() - baseline_bytes)
            yield pa.record_batch({"text": ["x" * 1000] * 200})

    with open_source(pa.RecordBatchReader.from_batches(pa.schema({"text": pa.string()}), generate_batches())):
        assert len(allocated_bytes) == 100
        assert max(allocated_bytes) < 5 << 20


def test_train_rejects_data_that_is_neither_paths_nor_a_table(tmp_path):
    with pytest.raises(nbayes.NBayesError, match="Expected paths, a DataFrame"):
        nbayes.train(ROWS, tmp_path)


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_service_follows_promotion_and_rollback_and_survives_model_deletion(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(reloading, "POLL_INTERVAL_SECONDS", 0.01)
    model = tmp_path / "m"
    monkeypatch.setenv("NBAYES_MODEL", str(model))
    nbayes.train(write_tsv(tmp_path / "a.tsv", generate_documents(0, 50)), model)
    service = runpy.run_path(str(ROOT / "examples" / "service.py"))
    client = TestClient(service["app"])

    def request_prediction(_=None):
        response = client.post("/predict", json={"rows": ["w1"]}).json()
        return response["version"], response["predictions"][0]["prediction"] >= "c5"

    with ThreadPoolExecutor(3) as pool:
        responses = pool.map(request_prediction, range(100))
        nbayes.train(
            write_tsv(tmp_path / "a.tsv", generate_documents(0, 50, first_class=5)), model, gate=False
        )
        assert set(responses) <= {(1, False), (2, True)}
    wait_until(lambda: request_prediction() == (2, True))
    nbayes.rollback(model)
    wait_until(lambda: service["model"].version == 1)
    shutil.rmtree(model)
    wait_until(lambda: "Version 1 goes on serving" in caplog.text)
    assert request_prediction() == (1, False)
    assert client.post("/predict", json={"rows": [{"other": 1}]}).status_code == 422


def test_frames_with_unusual_columns_are_converted(tmp_path, caplog):
    frame = pd.DataFrame(ROWS).assign(band=pd.cut(range(200), 3), mixed=[1, "a"] * 100).rename_axis("id")
    nbayes.train(frame, tmp_path / "m")
    assert nbayes.inspect(tmp_path / "m")["columns"]["categorical"] == ("channel", "band", "mixed")
    assert predict_rows(frame, tmp_path / "m")[1]["id"] == "1"
    assert len(nbayes.load(tmp_path / "m").predict(frame.iloc[0])) == 1
    lazy_frame = pl.LazyFrame(ROWS).select("body", pl.col("label").cast(pl.Categorical))
    nbayes.train(lazy_frame, tmp_path / "text")
    assert len(predict_rows(frame["body"], tmp_path / "text")) == 200
    nbayes.evaluate(frame.assign(label=frame["label"].str.upper()), tmp_path / "text")
    assert "Most rows have a label that the model lacks: 'C0'" in caplog.text
