import math
import random

import pytest

from nbayes.counts.sample import SampleSize
from nbayes.tuning import tuner


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(tuner, "TUNING_SAMPLE_SIZE", SampleSize(max_rows=800, max_bytes=1 << 20))


def test_auto_is_calibrated_and_estimates_its_accuracy(train_model, write_rows, generate_rows):
    model = train_model(write_rows(generate_rows(4000)))

    metrics = model.evaluate(write_rows(generate_rows(4000, seed=1)))
    assert metrics.calibration_error < 0.03
    assert model.manifest.metrics.accuracy == pytest.approx(metrics.accuracy, abs=0.03)
    assert model.manifest.choices["terms"].startswith("words, pairs, cells")


def test_auto_combines_text_and_cells(train_model, write_rows, generate_rows):
    def measure_accuracy(*columns):
        model = train_model(write_rows(generate_rows(3000, columns=columns)))
        return model.evaluate(write_rows(generate_rows(3000, 1, columns))).accuracy

    assert (
        measure_accuracy("text", "colour", "size")
        > max(measure_accuracy("text"), measure_accuracy("colour", "size")) + 0.02
    )


def test_auto_uses_counts_beyond_sample(train_model, write_rows, generate_rows, small_sample):
    rows = generate_rows(12_000, columns=["text"])
    test_data = write_rows(generate_rows(4000, 1, ["text"]))
    model = train_model(write_rows(rows))

    assert model.manifest.choices["sample rows"] == 800
    assert (
        model.evaluate(test_data).accuracy
        > train_model(write_rows(rows[:800])).evaluate(test_data).accuracy + 0.03
    )
    assert model.evaluate(test_data).calibration_error < 0.05


def test_auto_is_independent_of_row_order_and_resources(train_model, write_rows, generate_rows, small_sample):
    rows = generate_rows(3000, priors=(0.6, 0.397, 0.003))
    test_data = write_rows(generate_rows(200, seed=1))
    rows += rows[:500]
    by_label = sorted(rows, key=lambda row: row["label"])
    models = [
        train_model(write_rows(rows), threads=1),
        train_model(
            write_rows(by_label[2000:]), write_rows(by_label[:2000]), threads=3, memory="2MB", shards=3
        ),
    ]

    assert models[0].predict(test_data) == models[1].predict(test_data)
    assert models[0].manifest.choices == models[1].manifest.choices
    assert models[0].manifest.metrics == models[1].manifest.metrics


def test_incremental_training_equals_full_training(train_model, write_rows, generate_rows, small_sample):
    first, second, test_data = (write_rows(generate_rows(1000, seed)) for seed in range(3))
    incremental = train_model(first, second, directory=train_model(first).directory)

    assert incremental.version.number == 2
    assert incremental.predict(test_data) == train_model(first, second).predict(test_data)


def test_duplicates_do_not_inflate_held_out_accuracy(train_model, write_rows, generate_rows):
    rng = random.Random(0)
    rows, test_data = (
        [row | {"label": rng.choice("ab")} for row in generate_rows(1000, seed, ["text"])]
        for seed in range(2)
    )
    model = train_model(write_rows(rows * 10), gate=False)

    assert model.manifest.metrics.accuracy < 0.56
    assert model.evaluate(write_rows(test_data)).calibration_error < 0.07


def test_duplicate_counts_set_probabilities_of_equal_rows(train_model, write_rows):
    probabilities = {"a": 0.9, "b": 0.7, "c": 0.3, "d": 0.1}
    rows = [
        {"grade": grade, "shop": shop, "label": "yes" if index < 100 * probability else "no"}
        for grade, probability in probabilities.items()
        for shop in "pqrs"
        for index in range(100)
    ]

    metrics = train_model(write_rows(rows)).evaluate(write_rows(rows))
    assert metrics.accuracy == 0.8
    assert metrics.calibration_error < 0.06


def test_auto_downweights_redundant_and_noise_columns(train_model, write_rows):
    def generate_table(seed):
        rng = random.Random(seed)
        for label in rng.choices("ab", k=3000):
            weak, strong = (
                label if rng.random() < reliability else rng.choice("ab") for reliability in (0.3, 0.7)
            )
            noise = {f"noise{index}": rng.random() for index in range(8)}
            yield {f"weak{index}": weak for index in range(12)} | noise | {"strong": strong, "label": label}

    data = write_rows(list(generate_table(0)))
    test_data = write_rows(list(generate_table(1)))
    assert train_model(data).evaluate(test_data).accuracy > 0.83
    assert train_model(data, method="categorical").evaluate(test_data).accuracy < 0.7


@pytest.mark.parametrize(
    ("prior", "expected"),
    [("empirical", ("k0", 0.5)), ("k0=1,k1=1,k2=3", ("k2", 0.6))],
    ids=["empirical", "supplied"],
)
def test_row_without_known_terms_gets_prior(train_model, write_rows, prior, expected):
    rows = [
        {"text": f"about topic{label} row{row}", "label": f"k{label}"} for row, label in enumerate("0012" * 9)
    ]

    assert train_model(write_rows(rows), prior=prior).predict(write_rows([{"text": "nothing familiar"}])) == [
        expected
    ]


def test_uniform_prior_shifts_log_odds_by_prior_ratio(train_model, write_rows, generate_rows):
    rows = generate_rows(1000, priors=(0.8, 0.2))
    data = write_rows(rows)
    test_data = write_rows(generate_rows(50, seed=1))
    rare_count = sum(row["label"] == "k1" for row in rows)

    def compute_log_odds(prior):
        predictions = train_model(data, prior=prior).predict(test_data)
        return [
            math.log(probability / (1 - probability)) * (1 if label == "k1" else -1)
            for label, probability in predictions
        ]

    shifted = [
        odds + math.log((len(rows) - rare_count) / rare_count) for odds in compute_log_odds("empirical")
    ]
    assert compute_log_odds("uniform") == pytest.approx(shifted, abs=0.01)


def test_auto_uses_explicit_alpha(train_model, write_rows, generate_rows):
    data = write_rows(generate_rows(500))
    test_data = write_rows(generate_rows(20, seed=1))
    unsmoothed = train_model(data, alpha=0.0)
    smoothed = train_model(data, alpha=50.0)

    assert smoothed.manifest.choices["smoothing"] == "50, as given"
    assert unsmoothed.predict(test_data) != smoothed.predict(test_data)


@pytest.mark.parametrize("columns", [("text",), ("colour",), ("size",), ("text", "colour", "size")])
@pytest.mark.parametrize("row_count", [2, 10])
@pytest.mark.parametrize("class_count", [2, 10])
def test_auto_fits_tiny_datasets(train_model, write_rows, columns, row_count, class_count):
    rows = []
    for row in range(row_count):
        label = row * class_count // row_count
        cells = {"text": f"a note on topic{label} by writer{row}", "colour": f"c{label}", "size": label + 0.5}
        rows.append({name: cells[name] for name in columns} | {"label": f"k{label}"})
    column_types = zip(("text", "categorical", "numeric"), ("text", "colour", "size"), strict=True)
    model = train_model(
        write_rows(rows), **{column_type: (name,) for column_type, name in column_types if name in columns}
    )

    assert model.evaluate(write_rows(rows)).accuracy == 1
    if class_count >= row_count and model.manifest.metrics:  # No model can predict an unseen class.
        assert model.manifest.metrics.accuracy == 0


def test_auto_trains_on_rows_too_large_for_sample(train_model, write_rows, generate_rows, monkeypatch):
    monkeypatch.setattr(tuner, "TUNING_SAMPLE_SIZE", SampleSize(max_rows=100, max_bytes=160))
    model = train_model(write_rows(generate_rows(2000)))

    assert (model.manifest.choices["sample rows"], model.manifest.metrics) == (0, None)
    assert model.evaluate(write_rows(generate_rows(1000, seed=1))).accuracy > 0.6


def test_auto_accepts_empty_numeric_column(train_model, write_rows, generate_rows):
    data = write_rows([{"unused": ""} | row for row in generate_rows(500)])

    assert train_model(data, numeric=("unused", "size")).manifest.metrics.accuracy > 0.55
