"""The interface of a method, and the hyperparameters that configure one."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import msgspec
import numpy as np

from nbayes.counts.matrix import Addend, CountMatrix, sum_counts
from nbayes.counts.segments import HashRange
from nbayes.features.groups import get_feature_groups
from nbayes.features.numeric import BinEdges
from nbayes.features.terms import WORD_GROUP
from nbayes.model.methods.training_statistics import TrainingStatistics, bin_numeric_counts
from nbayes.model.parameters import Parameters

MIN_ALPHA = 1e-10  # keeps every logarithm finite


class Hyperparameters(msgspec.Struct, frozen=True):
    """All that the user or tuning chose for a model. With the counts, this determines the model."""

    method: str
    alpha: float
    prior: str | dict[str, float]
    edges: tuple[BinEdges, ...] = ()
    tuned_path: str | None = None  # of the auto method's `TunedEnsemble`


class TermWeights(NamedTuple):
    """The weights of the terms of a `CountMatrix`, in the same CSR layout."""

    offsets: np.ndarray
    classes: np.ndarray
    values: np.ndarray
    scales: np.ndarray | None = None  # by term: multiplies its value in a row


class Method(ABC):
    """A way to turn counts into the model's parameters and weights."""

    def __init__(self, training_statistics: TrainingStatistics, hyperparameters: Hyperparameters) -> None:
        if hyperparameters.edges:
            training_statistics = bin_numeric_counts(training_statistics, hyperparameters.edges)
        self.training_statistics = training_statistics
        self.hyperparameters = hyperparameters
        self.statistics = training_statistics.count_statistics
        self.alpha = max(hyperparameters.alpha, MIN_ALPHA) * training_statistics.spec.count_unit
        self.vocabulary_sizes = self.statistics.term_counts.copy()  # by feature group
        if matrix := training_statistics.spec.matrix:
            self.vocabulary_sizes[WORD_GROUP] = matrix.width

    @abstractmethod
    def compute_parameters(self) -> Parameters:
        """Return the biases and the coefficients, of shape (n_features, n_classes)."""

    @abstractmethod
    def compute_weights(self, counts: CountMatrix) -> TermWeights:
        """Return the weights of some terms, given every class's `counts` of them."""

    def select_terms(self, totals: CountMatrix, hash_range: HashRange) -> CountMatrix:
        """Return the dictionary's terms in `hash_range`: the `totals`, with bins replacing numeric terms."""
        spec = self.training_statistics.spec
        if not spec.schema.numeric:
            return totals
        non_numeric = totals[~get_feature_groups(spec).is_numeric[totals.groups]]
        if not self.hyperparameters.edges:
            return non_numeric
        bins = self.statistics.numeric_counts.slice_by_hash(*hash_range)
        return sum_counts([Addend(non_numeric), Addend(bins)])

    def _create_parameters(
        self, coefficients: np.ndarray, extra_bias: np.ndarray | float = 0.0
    ) -> Parameters:
        log_prior = self.training_statistics.compute_log_prior(self.hyperparameters.prior)
        return Parameters(
            spec=self.training_statistics.spec,
            labels=self.training_statistics.labels,
            class_counts=self.training_statistics.class_counts,
            log_prior=log_prior,
            bias=log_prior + extra_bias,
            no_evidence_bias=log_prior + extra_bias,
            coefficients=np.broadcast_to(coefficients, self.statistics.count_sums.shape),
            edges=self.hyperparameters.edges,
        )
