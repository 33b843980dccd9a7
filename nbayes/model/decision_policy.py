"""How a version turns scores into probabilities and predictions: calibration and decision thresholds."""

import msgspec
import numpy as np

UNREACHABLE_PROBABILITY = 2.0  # as a minimum probability


class RecallResult(msgspec.Struct, frozen=True):
    """How a class with a target recall was predicted on held-out rows."""

    target: float
    recall: float | None  # None if no held-out row has the class
    false_positive_rate: float  # the fraction of the other classes' rows that were predicted as it


class DecisionPolicy(
    msgspec.Struct, frozen=True, omit_defaults=True, rename={"target_summaries": "promises"}
):
    """What training chose on held-out rows, and stored with the version."""

    calibration: tuple[float, float] | None = None  # Platt scaling's slope and offset, for the top class
    shifts: dict[
        str, float
    ] = {}  # log odds that are added to a class for ranking, but not for its probability
    min_probability: float = 0.0  # for a target precision; it doesn't apply to a class that has a shift
    levels: str | None = None  # the separator in labels that are paths
    target_summaries: tuple[str, ...] = ()  # sentences on what the targets cost
    # Formats 1 and 2 have neither of these.
    coverage: float | None = None  # the fraction of held-out rows predicted, if a target precision is reached
    recall_results: dict[str, RecallResult] = {}  # by class

    def calibrate(
        self,
        probabilities: np.ndarray,
        top_probabilities: np.ndarray,
        contains_top: np.ndarray,
        set_sizes: np.ndarray | int,
        class_count: int,
    ) -> np.ndarray:
        """Return the calibrated `probabilities` of sets of classes, of shape (n_rows, n_sets).

        To raise the top class's probability, the distribution is mixed with a point mass on that class; to
        lower it, with the uniform distribution. Either way the classes keep their order and sum to 1, and no
        shard depends on another. A row whose top probability is NaN is unchanged.
        """
        if self.calibration is None:
            return probabilities
        slope, offset = self.calibration
        top = top_probabilities[:, None]
        log_odds = compute_top_class_log_odds(top, class_count)
        target = 1 / class_count + (1 - 1 / class_count) / (1 + np.exp(-slope * log_odds - offset))
        top_weight = np.fmax(0, (target - top) / np.maximum(1 - top, 1e-12))
        uniform_weight = np.fmax(0, (top - target) / np.maximum(top - 1 / class_count, 1e-12))
        return (
            (1 - top_weight - uniform_weight) * probabilities
            + top_weight * contains_top
            + uniform_weight * set_sizes / class_count
        )


def compute_top_class_log_odds(top_probabilities: np.ndarray, class_count: int) -> np.ndarray:
    """Return the logit of `top_probabilities`, rescaled from the range between 1 / `class_count` and 1."""
    return np.log(
        np.maximum(top_probabilities - 1 / class_count, 1e-12) / np.maximum(1 - top_probabilities, 1e-12)
    )
