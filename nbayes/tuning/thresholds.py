"""Choosing decision thresholds on held-out rows, so that a target precision or recall holds on new rows."""

import numpy as np
from msgspec.structs import replace

from nbayes.config.settings import Settings
from nbayes.errors import SettingError
from nbayes.model.decision_policy import UNREACHABLE_PROBABILITY, DecisionPolicy, RecallResult
from nbayes.scoring.postprocessing import PostProcessor, Predictions
from nbayes.significance import compute_wilson_lower_bound
from nbayes.tuning.holdout import HeldOutPredictions
from nbayes.tuning.target_summaries import (
    format_precision_summary,
    format_recall_summary,
    format_unmet_precision_summary,
)

MAX_SHIFT = 300.0  # With a larger shift, a row's odds would overflow a float64.
MAX_CANDIDATE_THRESHOLDS = 400
SHIFT_ITERATIONS = 20


def validate_targets(settings: Settings, labels: list[str]) -> None:
    """Raise `SettingError` if `target_recall` or `levels` doesn't fit the classes in `labels`."""
    if unknown := sorted(settings.recall_targets.keys() - set(labels)):
        raise SettingError(
            f"the data has no class {unknown[0]!r}.", setting="target_recall", value=unknown[0]
        )
    if len(settings.recall_targets) == len(labels):
        raise SettingError(
            f"all {len(labels)} classes have a target, but at least one class must have none.",
            setting="target_recall",
            value=settings.recall_targets,
        )
    PostProcessor(labels, DecisionPolicy(levels=settings.levels))  # builds and validates the taxonomy


def choose_thresholds(
    policy: DecisionPolicy,
    held_out: HeldOutPredictions,
    actual: np.ndarray,
    labels: list[str],
    settings: Settings,
) -> DecisionPolicy:
    """Return `policy` with the shifts and the minimum probability that meet the targets in `settings`.

    `actual`, of shape (n_rows,), is each held-out row's index in `labels`.
    """
    policy = replace(policy, levels=settings.levels)
    if not (settings.recall_targets or settings.target_precision):
        return policy
    scores = held_out.scores.reshape(-1, len(labels))
    policy = replace(policy, shifts=_fit_recall_shifts(scores, actual, labels, settings.recall_targets))
    post_processor = PostProcessor(labels, policy)
    predictions = post_processor.predict_from_scores(scores, 1, held_out.has_known_terms)
    for label, target in settings.recall_targets.items():
        index = labels.index(label)
        policy = _add_recall_result(
            policy, label, target, predictions.classes[:, 0] == index, actual == index
        )
    if settings.target_precision:
        is_correct = post_processor.compare_with_labels(predictions, labels, actual)
        return _add_precision_threshold(policy, settings.target_precision, predictions, is_correct)
    return policy


def _fit_recall_shifts(
    scores: np.ndarray, actual: np.ndarray, labels: list[str], targets: dict[str, float]
) -> dict[str, float]:
    """Return the smallest shift of each class's scores that reaches its target recall.

    One class's shift lowers the others' recall, so several are fitted by coordinate descent.
    """
    shifts = np.zeros(len(labels))
    for _ in range(1 if len(targets) == 1 else SHIFT_ITERATIONS):
        for label, target in targets.items():
            index = labels.index(label)
            class_scores = scores[actual == index].astype(np.float64)
            if len(class_scores):
                deficits = (
                    np.delete(class_scores + shifts, index, axis=1).max(axis=1) - class_scores[:, index]
                )
                shifts[index] = np.clip(_find_min_shift(np.sort(deficits), target), -MAX_SHIFT, MAX_SHIFT)
    return {label: float(shifts[labels.index(label)]) for label in targets}


def _find_min_shift(deficits: np.ndarray, target: float) -> float:
    """Return the shift for a recall of `target`, given the sorted shifts that a class's rows need."""
    for correct in range(1, len(deficits) + 1):
        if compute_wilson_lower_bound(correct, len(deficits)) >= target:
            # The midpoint between the last row that is needed and the next.
            return deficits[correct - 1 : correct + 1].mean() + 1e-6
    return max(0, deficits[-1] + 1e-6)


def _add_recall_result(
    policy: DecisionPolicy, label: str, target: float, is_predicted: np.ndarray, is_actual: np.ndarray
) -> DecisionPolicy:
    summary = format_recall_summary(
        label,
        target,
        correct=int((is_predicted & is_actual).sum()),
        support=int(is_actual.sum()),
        predicted_count=int(is_predicted.sum()),
        row_count=len(is_predicted),
    )
    result = RecallResult(
        target,
        recall=float(is_predicted[is_actual].mean()) if is_actual.any() else None,
        false_positive_rate=0.0 if is_actual.all() else float(is_predicted[~is_actual].mean()),
    )
    return replace(
        policy,
        target_summaries=(*policy.target_summaries, summary),
        recall_results=policy.recall_results | {label: result},
    )


def _add_precision_threshold(
    policy: DecisionPolicy, target: float, predictions: Predictions, is_correct: np.ndarray
) -> DecisionPolicy:
    """Return `policy` with the lowest `min_probability` whose precision has a Wilson bound of `target`."""
    probabilities = np.unique(predictions.level_probabilities)
    for threshold in [1e-9, *probabilities[:: len(probabilities) // MAX_CANDIDATE_THRESHOLDS + 1].tolist()]:
        levels = predictions.find_confident_levels(threshold)
        rows = np.flatnonzero(levels >= 0)
        correct = int(is_correct[rows, levels[rows]].sum())
        if compute_wilson_lower_bound(correct, len(rows)) >= target:
            coverage = len(rows) / len(is_correct)
            summary = format_precision_summary(target, threshold, coverage, correct / len(rows))
            policy = replace(policy, min_probability=threshold, coverage=coverage)
            break
    else:
        summary = format_unmet_precision_summary(
            target, len(is_correct), bool(predictions.has_recall_target.any())
        )
        policy = replace(policy, min_probability=UNREACHABLE_PROBABILITY)
    return replace(policy, target_summaries=(*policy.target_summaries, summary))
