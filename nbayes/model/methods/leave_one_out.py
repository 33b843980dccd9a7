"""The multinomial method, with the extra parameters that `nbayes.scoring.leave_one_out` needs."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from nbayes.counts.matrix import CountMatrix
from nbayes.features.terms import BIGRAM_GROUP, UNIT_LENGTH
from nbayes.model.methods.base import Method, TermWeights
from nbayes.model.methods.gaussian import add_gaussian_parameters
from nbayes.model.parameters import Parameters

TEXT_ALPHA = 0.1  # for the auto method's counts; typical of its multinomial scorers


class LeaveOneOutMultinomial(Method):
    """The multinomial method, with each term's frequency as its scale.

    The scorer computes the prior and the denominators for each row, from `Parameters.leave_one_out_sums`.
    That has a row for each feature group, of α and then each class's N + αV; and a last row, of 0 and then
    each class's size.
    """

    def compute_parameters(self) -> Parameters:
        denominators = self.statistics.count_sums + (self._alphas * self.vocabulary_sizes)[:, None]
        class_sizes = self.training_statistics.class_weights
        parameters = replace(
            self._create_parameters(np.zeros_like(denominators)),
            bias=np.zeros(len(class_sizes)),
            no_evidence_bias=np.zeros(len(class_sizes)),
            leave_one_out_sums=np.vstack(
                [np.column_stack([self._alphas, denominators]), np.append(0, class_sizes)]
            ),
        )
        if parameters.spec.numeric_encoding == "moments":
            return add_gaussian_parameters(parameters, self.training_statistics)
        return parameters

    def compute_weights(self, counts: CountMatrix) -> TermWeights:
        weights = np.log1p(counts.counts / counts.repeat_per_entry(self._alphas[counts.groups]))
        return TermWeights(counts.offsets, counts.classes, weights, counts.frequencies)

    @cached_property
    def _alphas(self) -> np.ndarray:
        """The smoothing of each feature group."""
        training = self.training_statistics
        alphas = np.full(len(self.vocabulary_sizes), self.alpha)
        if training.spec.weighting == "unit" and training.spec.schema.text:
            text_sum = self.statistics.count_sums[: BIGRAM_GROUP + 1].sum()
            mean_row_sum = text_sum / training.row_unit / training.class_counts.sum()
            alphas[: BIGRAM_GROUP + 1] = (
                TEXT_ALPHA * training.row_unit * UNIT_LENGTH**2 / max(mean_row_sum, UNIT_LENGTH)
            )
        return alphas
