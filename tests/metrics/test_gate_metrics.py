import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from nbayes.metrics.gate_metrics import MacroAuc


def test_macro_auc_matches_sklearn_with_tied_scores():
    rng = np.random.default_rng(0)
    actual = rng.choice([-1, 0, 1, 2], 500, p=[0.1, 0.6, 0.25, 0.05])
    is_actual = actual[:, None] == np.arange(3)
    scores = (rng.normal(size=(500, 3)) + is_actual).round(1)

    pair_counts = is_actual.sum(axis=0) * (~is_actual).sum(axis=0)
    expected = np.average(roc_auc_score(is_actual, scores, average=None), weights=pair_counts)
    assert MacroAuc.from_scores(scores, actual).auc == pytest.approx(expected)


@pytest.mark.parametrize("column", [-1, 0])
def test_macro_auc_is_undefined_without_positive_and_negative_rows(column):
    assert MacroAuc.from_scores(np.zeros((5, 2)), np.full(5, column)) is None
