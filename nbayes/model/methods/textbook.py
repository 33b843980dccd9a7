"""The textbook methods: multinomial, categorical, Gaussian, complement and Bernoulli Naive Bayes."""

import msgspec
import numpy as np

from nbayes.counts.matrix import CountMatrix
from nbayes.model.methods.base import Hyperparameters, Method, TermWeights
from nbayes.model.methods.gaussian import add_gaussian_parameters
from nbayes.model.methods.training_statistics import TrainingStatistics
from nbayes.model.parameters import Parameters


class Multinomial(Method):
    """P(term | class) = (n + α) / (N + αV), with N and V over the term's feature group.

    Each column of a table is a group, which makes this the categorical method too.
    """

    def compute_parameters(self) -> Parameters:
        """Return log P(unseen term | class) as the coefficients, of shape (n_groups, n_classes)."""
        denominators = self.statistics.count_sums + self.alpha * self.vocabulary_sizes.clip(1)[:, None]
        return self._create_parameters(np.log(self.alpha / denominators))

    def compute_weights(self, counts: CountMatrix) -> TermWeights:
        return TermWeights(counts.offsets, counts.classes, _compute_log_ratios(counts.counts, self.alpha))


class Gaussian(Multinomial):
    """A normal density for each class and numeric column. Other terms are multinomial."""

    def compute_parameters(self) -> Parameters:
        return add_gaussian_parameters(super().compute_parameters(), self.training_statistics)


class Complement(Method):
    """A class scores the negative log likelihood of the row under all other classes together."""

    def __init__(self, training_statistics: TrainingStatistics, hyperparameters: Hyperparameters) -> None:
        super().__init__(training_statistics, msgspec.structs.replace(hyperparameters, prior="uniform"))

    def compute_parameters(self) -> Parameters:
        class_sums = self.statistics.count_sums.sum(axis=0)
        smoothing = self.alpha * max(1, self.vocabulary_sizes.sum())
        return self._create_parameters(np.log(class_sums.sum() - class_sums + smoothing))

    def compute_weights(self, counts: CountMatrix) -> TermWeights:
        totals = counts.repeat_per_entry(counts.totals)
        complements = totals - counts.counts.astype(np.int64)  # in integers, so that a tiny α isn't lost
        weights = np.log((totals + self.alpha) / (complements + self.alpha))
        return TermWeights(counts.offsets, counts.classes, weights)


class Bernoulli(Method):
    """P(term is present | class) = (n + α) / (D + 2α). The bias is the score of a row with no term."""

    def compute_parameters(self) -> Parameters:
        class_sizes = self.training_statistics.class_weights
        alpha = self.alpha
        classes, counts, term_counts = self.statistics.histogram.T
        # Start as if no class had seen any term, then correct for the terms that it has seen.
        unseen_bias = self.vocabulary_sizes.sum() * -np.log1p(alpha / (class_sizes + alpha))
        corrections = term_counts * np.log(
            (class_sizes[classes] - counts + alpha) / (class_sizes[classes] + alpha)
        )
        bias = unseen_bias + np.bincount(classes, corrections, len(class_sizes))
        return self._create_parameters(np.log(alpha / (class_sizes + alpha)), bias)

    def compute_weights(self, counts: CountMatrix) -> TermWeights:
        class_sizes = self.training_statistics.class_weights[counts.classes]
        absences = class_sizes - counts.counts.astype(np.int64)
        absence_weights = np.log((class_sizes + self.alpha) / (absences + self.alpha))
        weights = _compute_log_ratios(counts.counts, self.alpha) + absence_weights
        return TermWeights(counts.offsets, counts.classes, weights)


def _compute_log_ratios(counts: np.ndarray, alpha: float) -> np.ndarray:
    """Return log((n + α) / α): the log likelihood ratio of a term of count n to an unseen term."""
    ratios = counts / alpha
    ratios += 1
    return np.log(ratios, out=ratios)
