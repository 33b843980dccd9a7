"""Softmax regression on examples in memory: all of a small dataset, or a pilot on part of a large one."""

import numpy as np

from nbayes.native import I64, U8, U32, OutU16, OutU32, kernel
from nbayes.native.strings import compute_offsets
from nbayes.tuning.examples import Examples, FeatureSpace
from nbayes.tuning.regression_weights import RegressionFit, RegressionWeights
from nbayes.tuning.sgd import HELD_OUT_PROGRESS, TARGET_STEPS, Entries, SgdTrainer, build_schedule

MIN_EPOCHS = 2
MAX_ENTRIES = 2_500_000
# Cost is counted in entries visited, not in seconds, so that every machine trains the same model.
FIT_BUDGET = 300_000_000
COST_PER_NONZERO = 8
COST_PER_CLASS = 2
CROSS_VALIDATION_BUDGET = 450_000_000
MAX_FULL_BUDGET_ROWS = 5000  # Beyond this, more folds matter less, and their budget shrinks in proportion.


class SoftmaxRegression:
    """Trains on as many examples as FIT_BUDGET allows. `max_folds` is how often `fit` may be called."""

    def __init__(self, space: FeatureSpace, examples: Examples, class_count: int, max_epochs: int) -> None:
        self._space = space
        self._class_count = class_count
        epoch_cost = self._index_examples(examples)
        while (excess := max(epoch_cost * MIN_EPOCHS / FIT_BUDGET, len(self._classes) / MAX_ENTRIES)) > 1:
            # Fewer rows also have fewer entries, so the cost falls faster than the row count.
            examples = examples.truncate_rows(int(len(examples) * min(0.9, excess**-0.7)))
            epoch_cost = self._index_examples(examples)
        target_epochs = TARGET_STEPS // max(1, len(examples))
        self._epochs = max(MIN_EPOCHS, min(max_epochs, target_epochs, FIT_BUDGET // epoch_cost))
        budget = CROSS_VALIDATION_BUDGET * MAX_FULL_BUDGET_ROWS // max(MAX_FULL_BUDGET_ROWS, len(examples))
        self.max_folds = max(1, budget // (epoch_cost * self._epochs))

    def fit(self, held_out_hashes: np.ndarray) -> RegressionFit:
        """Train without the rows that have `held_out_hashes`, and then continue on only those rows."""
        is_held_out = np.isin(self.examples.row_hashes, held_out_hashes, kind="sort")
        weights = self._train(None, self._count_entry_rows(~is_held_out)[1], ~is_held_out, self._epochs)
        return RegressionFit(weights, self._train(weights.values, self._row_counts, is_held_out, MIN_EPOCHS))

    def _index_examples(self, examples: Examples) -> int:
        """Find the (feature, class) entries of `examples`, and return the cost of one epoch."""
        self.examples = examples
        self._rows_by_class = np.argsort(examples.classes, kind="stable")
        offsets, features, _ = examples.matrix
        last_tags, lengths = np.zeros((2, len(self._space.is_text)), np.uint32)
        _count_feature_classes(self._rows_by_class, examples.classes, offsets, features, last_tags, lengths)
        self._offsets = compute_offsets(lengths)
        self._classes, self._row_counts = self._count_entry_rows(np.ones(len(examples), bool))
        costs = np.repeat(lengths + COST_PER_NONZERO, lengths)
        entry_cost = int(np.einsum("e,e->", self._row_counts, costs, dtype=np.int64))
        return max(1, entry_cost + COST_PER_CLASS * self._class_count * len(examples))

    def _count_entry_rows(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each entry's class, and how many of the rows in `mask` have the entry."""
        offsets, features, _ = self.examples.matrix
        cursors = np.zeros(2 * len(self._space.is_text), np.uint32)
        cursors[::2] = self._offsets[:-1]
        classes = np.empty(self._offsets[-1], np.uint16)
        row_counts = np.zeros(self._offsets[-1], np.uint32)
        _fill_entries(
            self._rows_by_class,
            self.examples.classes,
            mask.view(np.uint8),
            offsets,
            features,
            cursors,
            classes,
            row_counts,
        )
        return classes, row_counts

    def _train(
        self, initial_weights: np.ndarray | None, row_counts: np.ndarray, mask: np.ndarray, epochs: int
    ) -> RegressionWeights:
        """Return the weights after `epochs` over the rows in `mask`."""
        entries = Entries(self._offsets, self._classes, row_counts.astype(np.float32), self._space.is_text)
        trainer = SgdTrainer(entries, self._class_count, initial_weights)
        schedule = build_schedule(self.examples.row_weights * mask, epochs)
        trainer.train(self.examples, schedule, start=0 if initial_weights is None else HELD_OUT_PROGRESS)
        return RegressionWeights(
            self._space, self._offsets, self._classes, trainer.get_weights(), len(self.examples)
        )


@kernel
def _count_feature_classes(
    rows_by_class: I64, labels: I64, offsets: I64, features: U32, last_tags: OutU32, lengths: OutU32
) -> None:
    """Count each feature's distinct classes into `lengths`. A tag is a class index plus 1."""
    for row in rows_by_class:
        tag = np.uint32(labels[row] + 1)
        for index in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            lengths[features[index]] += last_tags[features[index]] != tag
            last_tags[features[index]] = tag


@kernel
def _fill_entries(
    rows_by_class: I64,
    labels: I64,
    mask: U8,
    offsets: I64,
    features: U32,
    cursors: OutU32,
    classes: OutU16,
    row_counts: OutU32,
) -> None:
    """Fill `classes` and `row_counts`. `cursors` interleaves each feature's end of entries and last tag."""
    for row in rows_by_class:
        tag = np.uint32(labels[row] + 1)
        for index in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            end_index = np.uint64(2 * features[index])
            tag_index = np.uint64(2 * features[index] + 1)
            cursors[end_index] += cursors[tag_index] != tag
            entry = np.uint64(cursors[end_index] - 1)
            cursors[tag_index] = tag
            classes[entry] = labels[row]
            row_counts[entry] += mask[row]
