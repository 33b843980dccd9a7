"""A loaded `Model` is independent of its directory, and accepts any text."""

import gc
import multiprocessing
import os
import subprocess
import sys
import weakref
from concurrent.futures import ProcessPoolExecutor

import pytest

import nbayes
from tests.support import generate_documents, predict_rows, run_cli, write_tsv


@pytest.fixture
def model_path(tmp_path):
    nbayes.train(
        write_tsv(tmp_path / "a.tsv", generate_documents(0, 300)),
        tmp_path / "m",
        method="multinomial",
        shards=3,
    )
    return tmp_path / "m"


def test_model_is_unaffected_by_overwritten_files(model_path):
    script = f"""
import nbayes, pathlib
model = nbayes.load({str(model_path)!r})
before = model.predict(["w1 w2"], explain=True)
for file in pathlib.Path({str(model_path)!r}).glob("versions/*/*"):
    file.write_bytes(b"")
assert model.predict(["w1 w2"], explain=True) == before
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_model_has_no_open_files_or_reference_cycles(model_path):
    gc.collect()
    gc.disable()
    try:
        descriptor_count = len(os.listdir("/dev/fd"))
        model = nbayes.load(model_path)
        model.predict(["w1"])
        assert len(os.listdir("/dev/fd")) == descriptor_count
        reference = weakref.ref(model)
        del model
        assert reference() is None
    finally:
        gc.enable()


def test_model_can_be_sent_to_another_process(model_path):
    model = nbayes.load(model_path)
    model_path.rename(model_path.with_name("gone"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(model.predict, ["w1 w2"]).result() == model.predict(["w1 w2"])


def test_lone_surrogates_cause_no_traceback(model_path):
    rows = "".join(
        f'{{"label": "{label}", "text": "{text} \\ud83d", "k\\udc00": "x"}}\n'
        for label, text in generate_documents(0, 99)
    )
    data = model_path.with_name("a.jsonl")
    data.write_text(rows)
    other_path = model_path.with_name("other")
    nbayes.train(data, other_path)
    assert predict_rows(data, other_path, keep="k?")[0]["k?"] == "x"
    model = nbayes.load(model_path)
    assert model.predict(["w1 \ud83d"]) == model.predict(["w1"])
    with pytest.raises(nbayes.NBayesError, match="surrogates"):
        model.predict([{"text": "w1", "\udc00": 1}])
    assert list(nbayes.NaiveBayes().fit(["a \ud83d", "b"], [0, 1]).predict(["a \ud83d"])) == [0]
    assert run_cli("explain", "w1 \udcff", "--model", model_path, errors="replace").returncode == 0
    assert "isn't valid Unicode" in run_cli("train", data, "--model", other_path, "--label", "\udcff").stderr
