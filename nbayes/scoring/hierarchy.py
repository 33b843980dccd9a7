"""Labels that are paths in a taxonomy: the probabilities of their branches, summed exactly across shards."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from nbayes.errors import SettingError
from nbayes.native.strings import StringArray

MAX_DEPTH = 16


class BranchScores(NamedTuple):
    """Candidate branches, as arrays of shape (n_rows, n_candidates). Each shard of a branch lists it."""

    branch_ids: np.ndarray
    scores: np.ndarray  # the log-sum-exp of the scores of the branch's classes

    def combine(self, other: "BranchScores") -> "BranchScores":
        return BranchScores(*map(np.hstack, zip(self, other, strict=True)))


class _ShardLevel(NamedTuple):
    """The branches that one shard has classes of, at one level."""

    order: np.ndarray  # sorts the shard's classes by branch
    starts: np.ndarray  # of each branch in that order
    branch_ids: np.ndarray
    is_complete: np.ndarray  # whether the shard has all classes of the branch


class Taxonomy:
    """Every branch above the labels, numbered level by level. A short path repeats at deeper levels."""

    def __init__(self, labels: Sequence[str], separator: str) -> None:
        self.separator = separator
        self.depth = max(label.count(separator) for label in labels)
        if not self.depth:
            message = f"no label contains {separator!r}. The first label is {labels[0]!r}."
            raise SettingError(message, setting="levels", value=separator)
        if self.depth >= MAX_DEPTH:
            message = f"a label has {self.depth + 1} levels, and the limit is {MAX_DEPTH}."
            raise SettingError(message, setting="levels", value=separator)
        branches = [
            [(level, self.get_branch(label, level)) for label in labels] for level in range(self.depth)
        ]
        sizes = Counter(branch for level_branches in branches for branch in level_branches)
        ids = {branch: index for index, branch in enumerate(sizes)}
        self.class_branches = np.array(  # (depth, n_classes)
            [[ids[branch] for branch in level_branches] for level_branches in branches], np.int32
        )
        self.levels = np.array([level for level, _ in sizes])
        self.sizes = np.array(list(sizes.values()))
        self.names = StringArray.from_list(path for _, path in sizes)
        self._get_shard_levels = cache(self._compute_shard_levels)

    def get_branch(self, label: str, level: int) -> str:
        """Return the path of `label` down to `level`, where 0 is the top."""
        return self.separator.join(label.split(self.separator)[: level + 1]).strip()

    def score_branches(self, odds: np.ndarray, max_scores: np.ndarray, classes: np.ndarray) -> BranchScores:
        """Return a shard's candidates: at each level, its best complete branch and all its partial ones.

        `odds` is exp(score - `max_scores`), with a column for each of the shard's `classes`.
        """
        id_parts = []
        sum_parts = []
        for order, starts, branch_ids, is_complete in self._get_shard_levels(classes.tobytes()):
            sums = np.add.reduceat(odds[:, order], starts, axis=1)
            id_parts.append(np.tile(branch_ids[~is_complete], (len(odds), 1)))
            sum_parts.append(sums[:, ~is_complete])
            if is_complete.any():
                best = np.flatnonzero(is_complete)[_find_first_maximum(sums[:, is_complete])][:, None]
                id_parts.append(branch_ids[best])
                sum_parts.append(np.take_along_axis(sums, best, axis=1))
        return BranchScores(np.hstack(id_parts), np.log(np.hstack(sum_parts)) + max_scores[:, None])

    def find_best_branches(
        self, candidates: BranchScores, log_normalizers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the most probable branches and their probabilities, both of shape (n_rows, depth)."""
        order = np.argsort(candidates.branch_ids, axis=1, kind="stable")
        branch_ids, scores = (np.take_along_axis(array, order, axis=1) for array in candidates)
        starts = np.flatnonzero(np.diff(branch_ids, axis=1, prepend=-1))
        sums = np.zeros(branch_ids.shape)
        sums.flat[starts] = np.add.reduceat(np.exp(scores - log_normalizers[:, None]).ravel(), starts)
        levels = self.levels[branch_ids]
        best = np.column_stack(
            [_find_first_maximum(np.where(levels == level, sums, -1)) for level in range(self.depth)]
        )
        return np.take_along_axis(branch_ids, best, axis=1), np.take_along_axis(sums, best, axis=1)

    def _compute_shard_levels(self, class_bytes: bytes) -> list[_ShardLevel]:
        levels = []
        for branches in self.class_branches[:, np.frombuffer(class_bytes, np.uint16)]:
            order = np.argsort(branches, kind="stable")
            branch_ids, starts, sizes = np.unique(branches[order], return_index=True, return_counts=True)
            levels.append(_ShardLevel(order, starts, branch_ids, sizes == self.sizes[branch_ids]))
        return levels


def _find_first_maximum(sums: np.ndarray) -> np.ndarray:
    """Return each row's argmax, with a tolerance for the rounding error that depends on the sharding."""
    return (sums >= sums.max(axis=1, keepdims=True) * (1 - 1e-9)).argmax(axis=1)
