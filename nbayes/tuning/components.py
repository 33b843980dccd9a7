"""Training the auto method's components: count scorers, softmax regressions, numeric bins and Gaussians."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from nbayes.config.resources import Resources
from nbayes.config.settings import Settings
from nbayes.counts.bucketed_sample import Bucketing
from nbayes.counts.labels import find_class_indices
from nbayes.counts.matrix import EMPTY_COUNTS, CountMatrix
from nbayes.counts.numeric import NumericCounts
from nbayes.counts.sample import MAX_HASH, Sample
from nbayes.model.methods.ensemble import (
    CHAR_NGRAM_REGRESSION_COMPONENT,
    GAUSSIAN_COMPONENT,
    REGRESSION_COMPONENT,
    SCORERS_PER_FAMILY,
    TunedEnsemble,
    add_char_ngram_statistics,
    get_components,
    get_first_component_indices,
)
from nbayes.model.methods.training_statistics import TrainingStatistics
from nbayes.runtime.parallel import map_concurrently
from nbayes.runtime.process import release_memory
from nbayes.tuning.bins import MultiResolutionBins
from nbayes.tuning.cross_validation import Fold, add_count_scores
from nbayes.tuning.examples import build_examples
from nbayes.tuning.gaussians import GaussianScorer
from nbayes.tuning.holdout import count_sample
from nbayes.tuning.regression_weights import RegressionWeights
from nbayes.tuning.softmax_regression import SoftmaxRegression
from nbayes.tuning.streaming_regression import FullData, StreamingRegression

# A row has about ten times as many character n-grams as words.
MAX_EPOCHS = {REGRESSION_COMPONENT: 10, CHAR_NGRAM_REGRESSION_COMPONENT: 5}
MAX_NONZEROS = 9_000_000  # of a regression in memory, whatever the rows contain
# With more rows of text, the regression in memory is a pilot, which shows whether to stream.
MAX_IN_MEMORY_ROWS = 50_000
PILOT_NONZEROS = 1_000_000
BYTES_PER_THREAD = 256 << 20
# With more text than this in the sample, words are well estimated, and character n-grams add little.
MAX_CHAR_NGRAM_TEXT_BYTES = 12 << 20


class ComponentTrainer:
    """Cross-validates the ensemble's components on the sample, and combines them into a `TunedEnsemble`."""

    def __init__(
        self,
        *,
        statistics: TrainingStatistics,
        sample: Sample,
        sample_weights: np.ndarray,
        settings: Settings,
        numeric_counts: NumericCounts,
    ) -> None:
        self._alpha = settings.alpha
        self.sample = sample
        self.classes = find_class_indices(sample.rows.labels, statistics.labels)
        self.char_ngram_counts = _count_char_ngrams(sample, statistics)
        self.statistics = add_char_ngram_statistics(statistics, self.char_ngram_counts)
        self.bins = MultiResolutionBins(self.statistics, numeric_counts)
        names = MAX_EPOCHS if self.statistics.spec.char_ngrams else [REGRESSION_COMPONENT]
        is_large = statistics.spec.schema.text and (
            sample.threshold < MAX_HASH or len(sample) > MAX_IN_MEMORY_ROWS
        )
        self.regressions: dict[str, SoftmaxRegression] = {}  # by component name
        for name in names:
            space, examples = build_examples(
                statistics=self.statistics,
                sample=sample,
                sample_weights=sample_weights,
                bins=self.bins,
                use_char_ngrams=name == CHAR_NGRAM_REGRESSION_COMPONENT,
                max_nonzeros=PILOT_NONZEROS if is_large and name == REGRESSION_COMPONENT else MAX_NONZEROS,
                thread_count=settings.thread_count,
            )
            self.regressions[name] = SoftmaxRegression(
                space, examples, len(statistics.labels), MAX_EPOCHS[name]
            )

    def create_fold(self, rows: np.ndarray) -> Fold:
        return Fold(self.statistics, self.sample, rows, self.bins)

    def cross_validate(
        self, folds: Sequence[Fold], segment_paths: Sequence[str], resources: Resources
    ) -> dict[str, RegressionWeights]:
        """Fill in the scores of `folds`, and return each regression's weights, trained on every row."""
        fold_hashes = [self.sample.hashes[fold.rows] for fold in folds] or [self.sample.hashes[:0]]
        tasks: list[Callable[[], Any]] = [
            partial(add_count_scores, folds, self._alpha, segment_paths, self.char_ngram_counts),
            *(
                partial(regression.fit, hashes)
                for regression in self.regressions.values()
                for hashes in fold_hashes
            ),
        ]
        thread_count = min(resources.thread_count, max(2, resources.memory_bytes // BYTES_PER_THREAD))
        release_memory()
        _, *pending_fits = map_concurrently(operator.call, tasks, thread_count)
        release_memory()
        final_weights = {}
        for name in self.regressions:
            fits = [pending_fits.pop(0) for _ in fold_hashes]
            for fold, fit in zip(folds, fits, strict=False):
                fold.set_regression_scores(name, fit.fold_weights)
            mean_values = np.mean([fit.final_weights.values for fit in fits], axis=0)
            final_weights[name] = fits[0].final_weights._replace(values=mean_values)
        if len(self.bins):
            for fold in folds:
                scores = self.fit_gaussians(fold.rows).compute_scores(self.sample.rows.numeric[fold.rows])
                fold.add_scores(GAUSSIAN_COMPONENT, scores)
        return final_weights

    def stream_regression(
        self, folds: Sequence[Fold], data: FullData, bucketing: Bucketing, thread_count: int
    ) -> RegressionWeights:
        """Return the regression trained on `bucketing`'s rows. It replaces the pilot's scores in `folds`."""
        self.regressions.clear()
        release_memory()
        held_out = self.sample[np.concatenate([fold.rows for fold in folds])]
        fit = StreamingRegression(self.statistics, self.bins, data, held_out).fit(bucketing, thread_count)
        for fold in folds:
            fold.set_regression_scores(REGRESSION_COMPONENT, fit.fold_weights)
        return fit.final_weights

    def fit_gaussians(self, held_out_rows: np.ndarray) -> GaussianScorer:
        rows = np.delete(np.arange(len(self.sample)), held_out_rows)
        return GaussianScorer.fit(
            self.sample.rows.numeric[rows], self.classes[rows], len(self.statistics.labels)
        )

    def build_ensemble(
        self,
        *,
        component_weights: dict[str, float],
        column_weights: list[float],
        regression_weights: dict[str, RegressionWeights],
        bin_counts: np.ndarray,
        char_ngram_counts: CountMatrix,
        gaussians: GaussianScorer | None,
    ) -> TunedEnsemble:
        """Return everything that `Ensemble` needs besides the total counts."""
        spec = self.statistics.spec
        scaled_weights = {
            name: weights._replace(values=weights.values * np.float32(component_weights[name]))
            for name, weights in regression_weights.items()
            if name in component_weights
        }
        tables = [weights.build_term_table() for weights in scaled_weights.values()]
        if spec.schema.numeric:
            start = get_first_component_indices(spec)[spec.first_numeric_group]
            scorers = get_components(spec)[start : start + SCORERS_PER_FAMILY]
            bin_weights = np.einsum(
                "k,kbc->bc",
                [component_weights[scorer.name] for scorer in scorers],
                self.bins.compute_log_likelihoods(bin_counts, self._alpha),
            )
            bin_weights += scaled_weights[REGRESSION_COMPONENT].compute_bin_weights()
            tables.append(self.bins.build_weight_table(bin_weights - bin_weights.mean(axis=1, keepdims=True)))
        uses_char_ngrams = CHAR_NGRAM_REGRESSION_COMPONENT in component_weights
        return TunedEnsemble(
            alpha=self._alpha,
            component_weights=component_weights,
            column_weights=column_weights,
            gaussians=gaussians._asdict() if gaussians else {},
            char_ngram_counts=char_ngram_counts if uses_char_ngrams else EMPTY_COUNTS,
            tables=tables,
        )


def _count_char_ngrams(sample: Sample, statistics: TrainingStatistics) -> CountMatrix:
    if not 0 < sum(int(column.lengths.sum()) for column in sample.rows.text) <= MAX_CHAR_NGRAM_TEXT_BYTES:
        return EMPTY_COUNTS
    spec = msgspec.structs.replace(statistics.spec, char_ngrams=True)
    return count_sample(sample, replace(statistics, spec=spec), only_char_ngrams=True)
