"""Auto on typos, digits attached to words, several text columns, numeric ranges and overconfident scores."""

import random
import re
import string

import numpy as np
import pytest

import nbayes
from nbayes.features.char_ngrams import extract_word_char_ngrams
from nbayes.features.tokenizer import tokenize
from nbayes.model.decision_policy import DecisionPolicy
from nbayes.native.strings import StringArray
from nbayes.scoring.postprocessing import PostProcessor
from nbayes.tuning.calibration import fit_calibration
from tests.support import export_counts, predict_rows

STEMS = ["".join(random.Random(index).choices(string.ascii_lowercase, k=7)) for index in range(120)]


def generate_inflected_rows(seed, count, with_typos=False):
    rng = random.Random(seed)
    rows = []
    for label in rng.choices(range(4), k=count):
        words = [
            rng.choice(STEMS[label::4] if index < 2 else STEMS) + "".join(rng.choices("aeiou", k=2))
            for index in range(3)
        ]
        rows.append(
            {"text": " ".join(word[:2] + word[3:] if with_typos else word for word in words), "label": label}
        )
    return rows


def test_char_ngrams_of_words():
    ngrams = extract_word_char_ngrams(StringArray.from_list(["café", "字", "x" * 99]), 2)
    assert ngrams.texts.to_list() == ["<ca", "caf", "afé", "fé>", "<caf", "café", "afé>", "<字>"]
    assert (ngrams.offsets.tolist(), len(set(ngrams.hashes))) == ([0, 7, 8, 8], 8)


def test_char_ngrams_classify_and_explain_mistyped_words(train_model, write_rows):
    data = write_rows(generate_inflected_rows(0, 1000))
    test_data = write_rows(generate_inflected_rows(1, 400, with_typos=True))
    unsharded = train_model(data)
    sharded = train_model(data, shards=3)
    assert unsharded.evaluate(test_data).accuracy > 0.9
    predictions = predict_rows(test_data, unsharded.directory, explain=True)
    assert [(row["prediction"], row["probability"]) for row in predictions] == sharded.predict(test_data)
    first_text = generate_inflected_rows(1, 400, with_typos=True)[0]["text"]
    assert predictions[0]["reasons"][0]["term"] in first_text.split()
    assert (
        nbayes.load(sharded.directory).predict([first_text], explain=True)[0]["reasons"]
        == predictions[0]["reasons"]
    )


def test_char_ngrams_are_dropped_without_gain(train_model, write_rows):
    rng = random.Random(0)
    rows = [
        {"text": " ".join(rng.choices(STEMS[index % 2 : 40 : 2], k=9)), "label": index % 2}
        for index in range(300)
    ]
    assert "pieces" not in train_model(write_rows(rows)).manifest.choices["terms"]


@pytest.mark.parametrize("seed", range(5))
def test_tokenizer_splits_letters_from_digits(seed):
    texts = ["".join(random.Random(seed + index).choices("ab12 字", k=index * 7)) for index in range(40)]
    tokens = tokenize(StringArray.from_list(texts), symbols=False, split_digits=True).texts.to_list()
    assert tokens == re.findall(r"[ab]+|\d+|字", " ".join(texts))


def test_auto_splits_store_numbers_from_names(train_model, write_rows):
    rng = random.Random(0)
    rows = [
        {"text": f"card {STEMS[index % 6]}{'' if index % 5 else ' '}{rng.randrange(300)}", "label": index % 3}
        for index in range(900)
    ]
    model = train_model(write_rows(rows[:600]))
    assert model.evaluate(write_rows(rows[600:])).accuracy == 1
    assert all(
        re.fullmatch(r"([a-z]+|\d+)( [a-z]+| \d+)?", line.split("\t")[0])
        for line in export_counts(model.directory)["terms.txt"].splitlines()
    )


def test_informative_text_column_outweighs_noise_column(train_model, write_rows):
    def generate_messages(seed):
        rng = random.Random(seed)
        labels = rng.choices(range(4), k=1200)
        return [
            {
                "subject": " ".join(rng.choices(STEMS[label::4], k=2)),
                "body": " ".join(rng.choices(STEMS[rng.randrange(4) :: 4], k=8)),
                "label": label,
            }
            for label in labels
        ]

    model = train_model(write_rows(generate_messages(0)))
    subject, body = map(float, re.findall(r"[\d.]+", model.manifest.choices["text columns"]))
    assert subject > 4 * body
    assert model.evaluate(write_rows(generate_messages(1))).accuracy > 0.98


@pytest.mark.parametrize("count", [180, 3000])
def test_auto_separates_numeric_ranges(train_model, write_rows, count):
    def generate_amounts(seed, count):
        rng = random.Random(seed)
        ranges = [(20, 400), (1000, 4999), (20_000, 90_000)]
        return [{"amount": rng.randint(*ranges[index % 3]), "label": index % 3} for index in range(count)]

    model = train_model(write_rows(generate_amounts(0, count)))
    assert model.evaluate(write_rows(generate_amounts(1, 1500))).accuracy > 0.998
    (outlier,) = nbayes.load(model.directory).predict([{"amount": 1e30}], explain=True)
    assert (outlier["prediction"], len(outlier["reasons"])) == ("2", 3)


@pytest.mark.parametrize("temperature", [0.5, 1, 2])
def test_calibration_corrects_top_probability_and_keeps_class_order(temperature):
    rng = np.random.default_rng(0)
    scores = 3 * rng.normal(size=(6000, 30))
    actual = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    scores *= temperature
    calibration = fit_calibration(scores, actual, np.ones(6000))
    assert (calibration is None) == (temperature == 1)
    post_processor = PostProcessor(list(map(str, range(30))), DecisionPolicy(calibration))
    probabilities = np.exp(post_processor.compute_log_probabilities(scores, np.ones(6000)))
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert (np.diff(np.take_along_axis(probabilities, scores.argsort(axis=1), axis=1)) >= -1e-12).all()
    assert probabilities.max(axis=1).mean() == pytest.approx(
        np.mean(scores.argmax(axis=1) == actual), abs=0.02
    )
