"""The weights of the sparse softmax regression, which `inspect` calls the "correction".

It learns what counts cannot, such as that two terms are correlated. It has a weight only for (feature, class)
entries that occur in the data, so it adds no entry to the dictionary.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from nbayes.model.methods.weight_table import WeightTable
from nbayes.tuning.examples import FeatureSpace


class RegressionWeights(NamedTuple):
    """A trained regression. Feature f has the entries from `offsets[f]` to `offsets[f + 1]`."""

    space: FeatureSpace
    offsets: np.ndarray
    classes: np.ndarray
    values: np.ndarray
    row_count: int  # the distinct rows that it could learn from

    def build_term_table(self) -> WeightTable:
        """Return the text and categorical weights, rescaled for the feature values used in scoring."""
        space = self.space
        values = self.values
        if space.category_value != 1:
            scales = np.where(space.is_text, np.float32(1), np.float32(space.category_value))
            values = values * np.repeat(scales, np.diff(self.offsets))
        offsets = self.offsets[space.bins.node_count :]
        return WeightTable(
            space.term_hashes, offsets[space.term_ids], offsets[1:][space.term_ids], self.classes, values
        )

    def compute_bin_weights(self) -> np.ndarray:
        """Return each numeric bin's weights, summed over its nodes, of shape (n_bins, n_classes)."""
        bins = self.space.bins
        nodes = np.repeat(np.arange(bins.node_count), np.diff(self.offsets[: bins.node_count + 1]))
        dense = np.zeros((bins.node_count, bins.counts.shape[1]), np.float32)
        dense[nodes, self.classes[: len(nodes)]] = self.values[: len(nodes)]
        return self.space.node_value * reduce(np.add, (dense[level] for level in bins.nodes.T))


class RegressionFit(NamedTuple):
    fold_weights: RegressionWeights  # trained without the held-out rows, to score them
    final_weights: RegressionWeights  # then trained on those too, to be served
