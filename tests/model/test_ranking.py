import numpy as np
import pytest
from scipy.special import softmax

from nbayes.model.dictionary.shard import get_padded_width
from nbayes.scoring.top_k import TopK, rank_classes


def rank_shard(scores, classes, top):
    padded_scores = np.zeros((len(scores), get_padded_width(len(classes))))
    padded_scores[:, : len(classes)] = scores[:, classes]
    ranking = TopK.empty(len(scores), min(top, len(classes)))
    rank_classes(
        padded_scores,
        classes.astype(np.uint16),
        np.empty(0),
        ranking.classes,
        ranking.scores,
        ranking.normalizers,
        np.empty(len(scores)),
    )
    return ranking


@pytest.mark.parametrize(("class_count", "scale"), [(2, 1), (7, 30), (1001, 3), (1001, 1e6)])
def test_shards_combine_to_the_softmax_of_all_classes(class_count, scale):
    rng = np.random.default_rng(class_count)
    scores = (scale * rng.normal(size=(300, class_count)) - 5000).round(1)  # rounded to create ties
    first_shard, second_shard = map(np.sort, np.array_split(rng.permutation(class_count), 2))
    combined = rank_shard(scores, first_shard, 5).combine(rank_shard(scores, second_shard, 5), 5)
    assert (combined.classes == np.argsort(-scores, axis=1, kind="stable")[:, :5]).all()
    assert 1 / combined.normalizers == pytest.approx(softmax(scores, axis=1).max(axis=1), rel=2e-14)
