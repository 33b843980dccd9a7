"""Stacking: fitting component weights by log loss on held-out rows, which also calibrates the ensemble."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from nbayes.features.groups import CHAR_NGRAM_FAMILY
from nbayes.features.terms import FeatureSpec
from nbayes.model.methods.ensemble import (
    CHAR_NGRAM_REGRESSION_COMPONENT,
    GAUSSIAN_COMPONENT,
    Component,
    get_components,
)
from nbayes.runtime.parallel import map_ordered

# Text column weights and each set of optional components are kept only if they add this log likelihood.
MIN_LOG_LIKELIHOOD_GAIN = 3.0
OPTIONAL_COMPONENTS = (
    {*CHAR_NGRAM_FAMILY.component_names, CHAR_NGRAM_REGRESSION_COMPONENT},
    {GAUSSIAN_COMPONENT},
)
COLUMN_PRIOR_SCALE = 0.5
MIN_COLUMN_WEIGHT = 0.01
PRIOR_DEGREES_OF_FREEDOM = 4  # of the Student's t prior around the default weights
MAX_ITERATIONS = 30
MAX_STEP_HALVINGS = 12
LOSS_TOLERANCE = 0.05
CHUNK_SCORES = 1 << 15  # per component


class FoldScores(NamedTuple):
    scores: np.ndarray  # shape (n_components, n_rows, n_classes)
    bias: np.ndarray  # shape (n_classes,); added to the combined scores
    classes: np.ndarray  # each row's true class
    row_weights: np.ndarray

    def slice_rows(self, rows: slice) -> "FoldScores":
        return FoldScores(self.scores[:, rows], self.bias, self.classes[rows], self.row_weights[rows])

    def split_into_chunks(self) -> list["FoldScores"]:
        size = max(1, CHUNK_SCORES // len(self.bias))
        return [self.slice_rows(slice(start, start + size)) for start in range(0, len(self.classes), size)]

    def combine_components(self, weights: np.ndarray) -> np.ndarray:
        """Return the ensemble's scores, of shape (n_rows, n_classes)."""
        return np.einsum("krc,k->rc", self.scores, weights.astype(np.float32)) + self.bias.astype(np.float32)


class Loss(NamedTuple):
    value: float
    gradient: np.ndarray
    hessian: np.ndarray


class EnsembleFit(NamedTuple):
    """Components with their fitted weights, and the scores that they were fitted on."""

    fold_scores: Sequence[FoldScores]
    components: list[Component]
    weights: np.ndarray
    loss: float
    column_weights: list[float]  # of the text columns; empty if they are all 1

    @property
    def weights_by_name(self) -> dict[str, float]:
        return dict(
            zip((component.name for component in self.components), self.weights.tolist(), strict=True)
        )


def compute_softmax(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities and each row's log-sum-exp, for `scores` of shape (n_rows, n_classes)."""
    maxima = scores.max(axis=1, keepdims=True)
    exponentials = np.exp((scores - maxima).clip(min=-50))  # The floor avoids slow subnormal numbers.
    sums = exponentials.sum(axis=1, keepdims=True)
    return exponentials / sums, (maxima + np.log(sums))[:, 0]


def select_ensemble(fold_scores: list[FoldScores], spec: FeatureSpec, thread_count: int) -> EnsembleFit:
    """Return the fit of the components that lower the loss enough. `fold_scores` is by slot and component."""
    if spec.by_column:
        fit = _fit_with_column_weights(fold_scores, spec, thread_count)
    else:
        fit = fit_component_weights(fold_scores, get_components(spec), thread_count)
    for optional_names in OPTIONAL_COMPONENTS:
        reduced_fit = refit_without(fit, optional_names, thread_count)
        if reduced_fit.loss < fit.loss + MIN_LOG_LIKELIHOOD_GAIN:
            fit = reduced_fit
    return fit


def refit_without(fit: EnsembleFit, component_names: set[str], thread_count: int) -> EnsembleFit:
    """Return the fit of the components of `fit` other than `component_names`."""
    mask = np.array([component.name not in component_names for component in fit.components])
    if mask.all():
        return fit
    return fit_component_weights(
        [fold._replace(scores=fold.scores[mask]) for fold in fit.fold_scores],
        list(compress(fit.components, mask)),
        thread_count,
        initial_weights=fit.weights[mask],
    )._replace(column_weights=fit.column_weights)


def _fit_with_column_weights(
    fold_scores: list[FoldScores], spec: FeatureSpec, thread_count: int
) -> EnsembleFit:
    """Fit component weights, text column weights and component weights again: alternating minimization."""
    components = get_components(spec)
    slot_count = len(spec.schema.text) + 1

    def contract_scores(subscripts: str, weights: np.ndarray) -> list[FoldScores]:
        """The axes are slot, component (k), row and class."""
        tensors = (fold.scores.reshape(-1, len(components), *fold.scores.shape[1:]) for fold in fold_scores)
        return [
            fold._replace(scores=np.einsum(subscripts, tensor, weights.astype(np.float32)))
            for fold, tensor in zip(fold_scores, tensors, strict=True)
        ]

    fit = fit_component_weights(contract_scores("skrc,s->krc", np.ones(slot_count)), components, thread_count)
    slots = [Component("", 1.0, COLUMN_PRIOR_SCALE)] * slot_count
    slot_weights = fit_component_weights(
        contract_scores("skrc,k->src", fit.weights), slots, thread_count
    ).weights
    column_weights = slot_weights[:-1].clip(MIN_COLUMN_WEIGHT)
    weighted_scores = contract_scores("skrc,s->krc", np.append(column_weights, 1))
    weighted_fit = fit_component_weights(weighted_scores, components, thread_count, fit.weights)
    if weighted_fit.loss < fit.loss - MIN_LOG_LIKELIHOOD_GAIN:
        return weighted_fit._replace(column_weights=column_weights.tolist())
    return fit


def fit_component_weights(
    fold_scores: Sequence[FoldScores],
    components: list[Component],
    thread_count: int,
    initial_weights: np.ndarray | None = None,
) -> EnsembleFit:
    """Return the non-negative weights that minimize the log loss, by Newton's method with backtracking."""
    defaults, scales = np.array(
        [(component.default_weight, component.prior_scale) for component in components]
    ).T
    chunks = [chunk for fold in fold_scores for chunk in fold.split_into_chunks()]
    is_large = sum(chunk.scores[0].size for chunk in chunks) > 4 * CHUNK_SCORES
    thread_count = min(thread_count, 8) if is_large else 1

    def compute_objective(weights: np.ndarray) -> Loss:
        losses = [
            _compute_prior_loss(weights - defaults, scales),
            *map_ordered(lambda chunk: _compute_log_loss(chunk, weights), chunks, thread_count),
        ]
        return Loss._make(np.sum(summands, axis=0) for summands in zip(*losses, strict=True))

    weights = defaults if initial_weights is None else initial_weights
    loss = compute_objective(weights)
    for _ in range(MAX_ITERATIONS):
        step = _compute_newton_step(weights, loss)
        if step @ loss.gradient < 2 * LOSS_TOLERANCE:
            break
        for halving in range(MAX_STEP_HALVINGS):
            new_weights = (weights - step / 2**halving).clip(min=0)
            if (new_loss := compute_objective(new_weights)).value < loss.value:
                break
        else:
            break
        weights = new_weights
        loss = new_loss
    return EnsembleFit(fold_scores, components, weights, loss.value, column_weights=[])


def _compute_newton_step(weights: np.ndarray, loss: Loss) -> np.ndarray:
    """Return the step to subtract for the quadratic model's non-negative minimum (active set method)."""
    point = weights.copy()
    is_free = weights > 0
    for _ in range(10 * len(weights)):
        gradient = loss.gradient + loss.hessian @ (point - weights)
        direction = np.zeros(len(weights))
        direction[is_free] = np.linalg.solve(loss.hessian[np.ix_(is_free, is_free)], -gradient[is_free])
        max_steps = np.divide(point, -direction, where=direction < 0, out=np.full(len(weights), np.inf))
        if max_steps.min() < 1:
            point += max_steps.min() * direction
            point[max_steps.argmin()] = 0
            is_free[max_steps.argmin()] = False
            continue
        point += direction
        gradient = np.where(is_free, 0, gradient + loss.hessian @ direction)
        if gradient.min() > -1e-6:
            break
        is_free[gradient.argmin()] = True
    return weights - point


def _compute_prior_loss(deviations: np.ndarray, scales: np.ndarray) -> Loss:
    """Student's t is heavy-tailed, so strong evidence can move a weight far, as thousands of classes do."""
    variance_factors = 1 + (deviations / scales) ** 2 / PRIOR_DEGREES_OF_FREEDOM
    precisions = 1 / variance_factors / scales**2
    value = PRIOR_DEGREES_OF_FREEDOM / 2 * np.log(variance_factors).sum()
    return Loss(value, precisions * deviations, np.diag(precisions))


def _compute_log_loss(fold: FoldScores, weights: np.ndarray) -> Loss:
    scores = fold.combine_components(weights)
    rows = np.arange(len(fold.classes))
    probabilities, log_sums = compute_softmax(scores)
    centered = fold.scores - np.einsum("krc,rc->kr", fold.scores, probabilities)[:, :, None]
    gradient = -(centered[:, rows, fold.classes] * fold.row_weights).sum(axis=1)
    centered *= np.sqrt(probabilities * fold.row_weights[:, None].astype(np.float32))
    hessian = np.einsum("krc,jrc->kj", centered, centered).astype(np.float64)
    hessian += np.diag(1e-5 * hessian.diagonal())  # Damping above rounding error, for collinear components.
    return Loss(float(((log_sums - scores[rows, fold.classes]) * fold.row_weights).sum()), gradient, hessian)
