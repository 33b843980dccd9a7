"""The regression on more rows than the sample has, with the size limits scaled down."""

import math

import numpy as np
import pytest

from nbayes.counts import bucketed_sample
from nbayes.counts.sample import SampleSize
from nbayes.tuning import auto, streaming_regression, tuner
from tests.support import generate_documents

SAMPLE_ROWS = 2000
DIGITS_TO_LETTERS = str.maketrans("0123456789", "abcdefghij")


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(tuner, "TUNING_SAMPLE_SIZE", SampleSize(max_rows=SAMPLE_ROWS, max_bytes=1 << 20))
    monkeypatch.setattr(streaming_regression, "NONZEROS_PER_BUCKET", 30_000)
    monkeypatch.setattr(bucketed_sample, "MAX_BUFFER_BYTES", 200_000)


@pytest.fixture
def forced_streaming(monkeypatch):
    monkeypatch.setattr(auto, "MIN_PILOT_GAIN", -math.inf)
    monkeypatch.setattr(auto, "MIN_PILOT_LOSS_RATIO", 0)


def generate_templated_rows(count, seed=0, class_count=10):
    """Return rows with two strong words, and a weak template whose eight words Naive Bayes overcounts."""
    rng = np.random.default_rng(seed)
    rows = []
    for label in rng.integers(0, class_count, count).tolist():
        template_class, *word_classes = np.where(
            rng.random(3) < [0.3, 0.7, 0.7], label, rng.integers(0, class_count, 3)
        )
        template = template_class * 20 + rng.integers(20)
        words = [f"t{template}x{position}" for position in range(8)]
        words += [f"w{word_class * 20 + rng.integers(20)}" for word_class in word_classes]
        rows.append(
            {"text": " ".join(word.translate(DIGITS_TO_LETTERS) for word in words), "label": f"k{label}"}
        )
    return rows


def get_regression_row_count(model):
    return int(model.manifest.choices["correction"].split()[2].replace(",", ""))


def test_streaming_learns_from_every_row_and_improves_accuracy(train_model, write_rows, monkeypatch):
    rows = generate_templated_rows(20_000)
    data = write_rows(rows)
    test_data = write_rows(generate_templated_rows(5000, seed=1))
    streamed = train_model(data)
    monkeypatch.setattr(auto, "MIN_PILOT_LOSS_RATIO", math.inf)
    pilot_only = train_model(data)

    assert get_regression_row_count(streamed) == len({(row["text"], row["label"]) for row in rows})
    assert get_regression_row_count(pilot_only) == SAMPLE_ROWS
    metrics = streamed.evaluate(test_data)
    assert metrics.accuracy > pilot_only.evaluate(test_data).accuracy + 0.01
    assert metrics.calibration_error < 0.05


def test_streaming_is_skipped_if_terms_are_independent(train_model, write_rows, monkeypatch):
    monkeypatch.delattr(streaming_regression.StreamingRegression, "fit")
    rows = [{"text": text, "label": label} for label, text in generate_documents(0, 20_000, signal=0.1)]

    assert train_model(write_rows(rows)).manifest.choices["sample rows"] == SAMPLE_ROWS


def test_held_out_rows_are_not_learned_before_they_are_scored(train_model, write_rows, forced_streaming):
    rng = np.random.default_rng(0)
    texts = (" ".join(f"w{word}" for word in rng.integers(0, 40_000, 12)) for _ in range(10_000))
    rows = [{"text": text, "label": f"k{rng.integers(2)}"} for text in texts]

    assert train_model(write_rows(rows + rows[:5000]), gate=False).manifest.metrics.accuracy < 0.56


@pytest.mark.parametrize("limits", [{}, {"MAX_ROWS": 5000, "MAX_ENTRIES": 3000}])
def test_streaming_is_independent_of_files_cache_and_resources(
    train_model, write_rows, generate_rows, forced_streaming, monkeypatch, limits
):
    for name, value in limits.items():
        monkeypatch.setattr(streaming_regression, name, value)
    columns = ("text", "title", "colour", "size")
    rows = [row | {"weight": 1 + index % 3} for index, row in enumerate(generate_rows(8000, columns=columns))]
    rows += rows[:500]
    test_data = write_rows(generate_rows(200, seed=1, columns=columns))
    settings = {"weight": "weight", "rename": {"k2": "other"}, "text": ["text", "title"]}
    # The small files are read from their cached samples, and the large one from itself.
    files = [write_rows(rows[start:end]) for start, end in ((7500, None), (6500, 7500), (0, 6500))]
    earlier = train_model(*files[1:], **settings)
    retrained = train_model(
        *files, directory=earlier.directory, threads=3, memory="2MB", shards=3, gate=False, **settings
    )
    expected = train_model(write_rows(rows), threads=1, **settings)

    assert get_regression_row_count(expected) == pytest.approx(limits.get("MAX_ROWS", 8000), rel=0.1)
    assert retrained.predict(test_data) == expected.predict(test_data)


def test_streaming_accepts_empty_buckets(
    train_model, write_rows, generate_rows, forced_streaming, monkeypatch
):
    monkeypatch.setattr(tuner, "TUNING_SAMPLE_SIZE", SampleSize(max_rows=100, max_bytes=1 << 20))
    monkeypatch.setattr(streaming_regression, "NONZEROS_PER_BUCKET", 50)
    rows = [row | {"weight": 2} for row in generate_rows(250)]

    assert get_regression_row_count(train_model(write_rows(rows), weight="weight", gate=False)) == len(rows)


def test_streaming_accepts_data_in_which_no_term_recurs(train_model, write_rows, forced_streaming):
    rows = [
        {"text": f"x{index}".translate(DIGITS_TO_LETTERS), "label": f"k{index % 2}"} for index in range(5000)
    ]

    assert train_model(write_rows(rows), text="text", gate=False).manifest.rows.used == len(rows)


def test_streaming_skips_superseded_rows(train_model, write_rows, generate_rows, forced_streaming):
    def add_keys(rows):
        return [row | {"id": index} for index, row in enumerate(rows)]

    old_rows = [row | {"day": "2030-01-01"} for row in add_keys(generate_rows(5000, seed=2))]
    new_rows = [row | {"day": "2030-01-02"} for row in add_keys(generate_rows(3000))]
    settings = {"latest_by": "id", "time": "day"}
    model = train_model(write_rows(old_rows + new_rows), **settings)
    expected = train_model(write_rows(new_rows + old_rows[3000:]), **settings)

    assert get_regression_row_count(model) == 5000
    test_data = write_rows(generate_rows(200, seed=1))
    assert model.predict(test_data) == expected.predict(test_data)
