import random
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from nbayes.config.settings import parse_settings
from nbayes.counts.sample import Sampler, SampleSize
from nbayes.features.terms import FeatureSpec
from nbayes.model.decision_policy import DecisionPolicy
from nbayes.model.methods.ensemble import get_components
from nbayes.model.methods.training_statistics import TrainingStatistics
from nbayes.native.strings import StringArray
from nbayes.schema.batch import Rows
from nbayes.schema.definition import PLAIN_TEXT_SCHEMA
from nbayes.tuning.ensemble_weights import FoldScores, compute_softmax, fit_component_weights
from nbayes.tuning.examples import compute_sample_weights
from nbayes.tuning.feature_selection import should_use_bigrams
from nbayes.tuning.holdout import HeldOutEvaluator


def create_rows(labels, texts):
    return Rows.from_text(StringArray.from_list(labels), StringArray.from_list(texts))


def test_bigrams_are_selected_unless_words_are_shuffled(generate_rows):
    rows = generate_rows(1000)
    rng = random.Random(0)
    labels = [row["label"] for row in rows]
    texts = [row["text"] for row in rows]

    assert should_use_bigrams(create_rows(labels, texts), split_digits=False)
    assert not should_use_bigrams(
        create_rows(labels, [" ".join(rng.sample(text.split(), 20)) for text in texts]), split_digits=False
    )


def test_bigrams_are_selected_if_only_order_separates_classes():
    rng = random.Random(0)
    labels = rng.choices("ab", k=1000)
    words = [[f"dog{rng.randrange(9)}", f"man{rng.randrange(9)}"] for _ in labels]
    texts = [
        " ".join(bigram[:: 1 if label == "a" else -1]) for label, bigram in zip(labels, words, strict=True)
    ]
    texts = [f"{text} n{index}" for index, text in enumerate(texts)]  # Duplicates would count once.

    assert should_use_bigrams(create_rows(labels, texts), split_digits=False)


def test_component_weights_recover_generating_weights():
    rng = np.random.default_rng(0)
    true_weights = np.array([2.0, 0.7, -0.3, 0.1, 1.0])
    scores = rng.normal(size=(5, 20_000, 4)).astype(np.float32)
    probabilities = compute_softmax(np.einsum("krc,k->rc", scores, true_weights))[0]
    classes = (probabilities.cumsum(axis=1) < rng.random((20_000, 1))).sum(axis=1)

    weights = fit_component_weights(
        [FoldScores(scores, np.zeros(4), classes, np.ones(20_000))],
        get_components(FeatureSpec(PLAIN_TEXT_SCHEMA)),
        thread_count=2,
    ).weights
    assert weights[2] == 0
    assert weights == pytest.approx(true_weights.clip(min=0), abs=0.1)


def test_sample_weights_correct_oversampling():
    labels = ["common"] * 9990 + ["rare"] * 10
    sampler = Sampler(SampleSize(max_rows=1000, max_bytes=1 << 20))
    sampler.add_rows(create_rows(labels, map(str, range(len(labels)))))
    sample = sampler.finish()

    weights = compute_sample_weights(
        sample,
        TrainingStatistics(FeatureSpec(PLAIN_TEXT_SCHEMA), ["common", "rare"], np.array([9990, 10]), None),
    )
    is_rare = np.array(sample.rows.labels.to_list()) == "rare"
    assert is_rare.sum() == 4
    assert weights[is_rare].sum() / weights.sum() == pytest.approx(0.001, rel=0.15)


def test_held_out_evaluation_of_many_classes_has_bounded_memory():
    rng = np.random.default_rng(0)
    row_count = 4000
    class_count = 2000
    scores = rng.normal(size=(row_count, class_count))
    actual = rng.integers(class_count, size=row_count)
    scores[::2][np.arange(row_count // 2), actual[::2]] += 20
    statistics = SimpleNamespace(
        labels=[f"c{index}" for index in range(class_count)], class_counts=np.ones(class_count)
    )
    evaluator = HeldOutEvaluator(statistics, DecisionPolicy(calibration=(0.9, 0.1)), parse_settings({}))
    tracemalloc.start()
    held_out = evaluator.evaluate_scores(np.arange(row_count), scores, np.ones(row_count, bool), actual)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.5 * scores.nbytes
    assert held_out.predicted.tolist() == scores.argmax(axis=1).tolist()
    assert held_out.compute_metrics().accuracy == pytest.approx((held_out.predicted == actual).mean())
