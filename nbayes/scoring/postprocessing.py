"""From rows' top classes to calibrated probabilities, and to a prediction or an abstention."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nbayes.model.decision_policy import DecisionPolicy
from nbayes.native.strings import StringArray
from nbayes.scoring.hierarchy import BranchScores, Taxonomy
from nbayes.scoring.top_k import TopK, rank_classes, round_probabilities


class Predictions(NamedTuple):
    """Each row's predictions. Level 0 is the top of a taxonomy, and the last level is the classes."""

    classes: np.ndarray  # (n_rows, n_ranks)
    probabilities: np.ndarray  # (n_rows, n_ranks)
    level_predictions: np.ndarray  # (n_rows, n_levels): indices into `PostProcessor.names`
    level_probabilities: np.ndarray  # (n_rows, n_levels)
    has_recall_target: np.ndarray  # (n_rows,): if so, the top class is predicted at any probability

    def find_confident_levels(self, min_probability: float) -> np.ndarray:
        """Return each row's deepest level that reaches `min_probability`, or -1."""
        is_confident = self.level_probabilities >= min_probability
        is_confident[:, -1] |= self.has_recall_target
        return (is_confident * np.arange(1, is_confident.shape[1] + 1)).max(axis=1) - 1


class PostProcessor:
    """Applies a `DecisionPolicy`, in prediction and when tuning evaluates one."""

    def __init__(self, labels: list[str], policy: DecisionPolicy) -> None:
        self.labels = labels
        self.policy = policy
        self.taxonomy = Taxonomy(labels, policy.levels) if policy.levels else None
        self.shifts = np.array([policy.shifts.get(label, 0.0) for label in labels] if policy.shifts else [])
        self._has_recall_target = np.array([label in policy.shifts for label in labels])

    @cached_property
    def names(self) -> StringArray:
        """The class labels, followed by any branches."""
        labels = StringArray.from_list(self.labels)
        return StringArray.concatenate([labels, self.taxonomy.names]) if self.taxonomy else labels

    def rank(self, scores: np.ndarray, classes: np.ndarray, ranking: TopK) -> BranchScores | None:
        """Fill `ranking` from the padded `scores` of `classes`, which it overwrites; return any branches."""
        max_scores = np.empty(len(scores))
        shifts = self.shifts[classes] if len(self.shifts) else self.shifts
        rank_classes(
            scores, classes, shifts, ranking.classes, ranking.scores, ranking.normalizers, max_scores
        )
        return self.taxonomy.score_branches(scores, max_scores, classes) if self.taxonomy else None

    def remove_shifts(self, ranking: TopK) -> np.ndarray:
        """Return the scores of `ranking` without the shifts for recall targets."""
        return ranking.scores - self.shifts[ranking.classes] if len(self.shifts) else ranking.scores

    def predict_from_scores(self, scores: np.ndarray, top: int, known_counts: np.ndarray) -> Predictions:
        """Return the `top` predictions for `scores`, of shape (n_rows, n_classes)."""
        classes = np.arange(len(self.labels), dtype=np.uint16)
        ranking = TopK.empty(len(scores), min(top, len(classes)))
        padded_scores = np.pad(scores.astype(np.float64), ((0, 0), (0, -len(classes) % 4)))
        return self.predict(ranking, self.rank(padded_scores, classes, ranking), known_counts)

    def predict(self, ranking: TopK, branches: BranchScores | None, known_counts: np.ndarray) -> Predictions:
        """Return calibrated predictions. A row without a known term keeps the prior, uncalibrated."""
        class_count = len(self.labels)
        softmax = np.exp(self.remove_shifts(ranking) - ranking.scores[:, :1]) / ranking.normalizers[:, None]
        top_classes = ranking.classes[:, 0]
        top_probabilities = np.where(known_counts, softmax[:, 0], np.nan)
        is_top = np.arange(softmax.shape[1]) == 0
        probabilities = round_probabilities(
            self.policy.calibrate(softmax, top_probabilities, is_top, 1, class_count)
        )
        level_predictions = ranking.classes[:, :1]
        level_probabilities = probabilities[:, :1]
        if self.taxonomy and branches:
            log_normalizers = ranking.scores[:, 0] + np.log(ranking.normalizers)
            branch_ids, branch_probabilities = self.taxonomy.find_best_branches(branches, log_normalizers)
            branch_probabilities = self.policy.calibrate(
                branch_probabilities,
                top_probabilities,
                contains_top=branch_ids == self.taxonomy.class_branches.T[top_classes],
                set_sizes=self.taxonomy.sizes[branch_ids],
                class_count=class_count,
            )
            level_predictions = np.hstack([class_count + branch_ids, level_predictions])
            level_probabilities = np.hstack([round_probabilities(branch_probabilities), level_probabilities])
        return Predictions(
            classes=ranking.classes,
            probabilities=probabilities,
            level_predictions=level_predictions,
            level_probabilities=level_probabilities,
            has_recall_target=self._has_recall_target[top_classes],
        )

    def compute_log_probabilities(self, scores: np.ndarray, known_counts: np.ndarray) -> np.ndarray:
        """Return the calibrated log softmax of `scores`, of shape (n_rows, n_classes)."""
        scores = scores - scores.max(axis=1, keepdims=True)
        log_softmax = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
        if self.policy.calibration is None:
            return log_softmax
        softmax = np.exp(log_softmax)
        probabilities = self.policy.calibrate(
            softmax,
            top_probabilities=np.where(known_counts, softmax.max(axis=1), np.nan),
            contains_top=np.arange(len(self.labels)) == log_softmax.argmax(axis=1)[:, None],
            set_sizes=1,
            class_count=len(self.labels),
        )
        return np.log(probabilities.clip(1e-300))

    def compare_with_labels(
        self, predictions: Predictions, true_labels: list[str], true_indices: np.ndarray
    ) -> np.ndarray:
        """Return whether each prediction is correct, of shape (n_rows, n_levels).

        `true_indices` index `true_labels`, which may include labels that the model lacks.
        """
        levels = [true_labels]
        if taxonomy := self.taxonomy:
            levels[:0] = (
                [taxonomy.get_branch(label, level) for label in true_labels]
                for level in range(taxonomy.depth)
            )
        true_hashes = np.column_stack([StringArray.from_list(names).compute_hashes() for names in levels])
        return self.names.compute_hashes()[predictions.level_predictions] == true_hashes[true_indices]
