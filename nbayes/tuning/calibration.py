"""Platt scaling of the top class's probability. One temperature can't calibrate many small classes."""

import numpy as np

from nbayes.model.decision_policy import compute_top_class_log_odds

MIN_LOG_LIKELIHOOD_GAIN = 4.0  # Chance exceeds it once in fifty times.
IDENTITY = np.array([1.0, 0.0])  # the slope and offset that change nothing
PRIOR_PRECISION = np.diag([25.0, 10.0])  # of the Gaussian prior around IDENTITY
MIN_SLOPE = 0.2
MAX_SLOPE = 3.0
MAX_ITERATIONS = 25


def fit_calibration(
    scores: np.ndarray, actual: np.ndarray, row_weights: np.ndarray
) -> tuple[float, float] | None:
    """Return the slope and offset for the top class's log odds, or None if they don't clearly lower the loss.

    `scores` has shape (n_rows, n_classes), and `actual` is each row's class index.
    """
    class_count = scores.shape[1]
    is_correct = scores.argmax(axis=1) == actual
    odds = scores - scores.max(axis=1, keepdims=True)  # the only copy, since there may be millions
    top_probabilities = 1 / np.exp(odds.clip(-50, out=odds), out=odds).sum(axis=1, dtype=np.float64)
    inputs = np.column_stack(
        [compute_top_class_log_odds(top_probabilities, class_count), np.ones(len(scores))]
    )

    def compute_loss_and_step(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log loss and the Fisher scoring step."""
        sigmoids = (1 / (1 + np.exp(-(inputs * parameters).sum(axis=1)))).clip(1e-4, 1 - 1e-4)
        probabilities = 1 / class_count + (1 - 1 / class_count) * sigmoids
        jacobian = inputs * ((1 - 1 / class_count) * sigmoids * (1 - sigmoids))[:, None]
        precisions = row_weights / probabilities / (1 - probabilities)
        gradient = np.einsum("rk,r->k", jacobian, precisions * (probabilities - is_correct))
        information = np.einsum("rk,rj,r->kj", jacobian, jacobian, precisions) + PRIOR_PRECISION
        loss = -(row_weights * np.log(np.where(is_correct, probabilities, 1 - probabilities))).sum()
        return float(loss), np.linalg.solve(information, gradient + PRIOR_PRECISION @ (parameters - IDENTITY))

    parameters = IDENTITY.copy()
    initial_loss, step = compute_loss_and_step(parameters)
    for _ in range(MAX_ITERATIONS):
        parameters -= step.clip(-0.3, 0.3)
        parameters[0] = np.clip(parameters[0], MIN_SLOPE, MAX_SLOPE)
        loss, step = compute_loss_and_step(parameters)
        if np.abs(step).max() < 1e-3:
            break
    slope, offset = parameters.tolist()
    return (round(slope, 3), round(offset, 3)) if initial_loss - loss > MIN_LOG_LIKELIHOOD_GAIN else None
