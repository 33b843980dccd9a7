"""The auto method's tuner: cross-validate the components, weight them, and calibrate the ensemble."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from nbayes import storage
from nbayes.config.resources import Resources
from nbayes.config.settings import Settings
from nbayes.counts.bucketed_sample import Bucketing
from nbayes.counts.numeric import NumericCounts
from nbayes.counts.sample import FOLD_COUNT, MAX_HASH, Sample
from nbayes.features.groups import get_feature_groups
from nbayes.model.decision_policy import DecisionPolicy
from nbayes.model.methods.base import Hyperparameters
from nbayes.model.methods.ensemble import (
    GAUSSIAN_COMPONENT,
    PRIOR_COMPONENT,
    REGRESSION_COMPONENT,
    compute_prior_shift,
    get_components,
)
from nbayes.model.methods.training_statistics import LOG_ZERO, TrainingStatistics
from nbayes.runtime.process import release_memory
from nbayes.tuning.calibration import fit_calibration
from nbayes.tuning.components import ComponentTrainer
from nbayes.tuning.cross_validation import Fold, get_slot_count
from nbayes.tuning.ensemble_weights import (
    EnsembleFit,
    FoldScores,
    fit_component_weights,
    refit_without,
    select_ensemble,
)
from nbayes.tuning.examples import compute_sample_weights, rehash_conflicting_duplicates
from nbayes.tuning.feature_selection import sort_unique
from nbayes.tuning.holdout import HeldOutEvaluator, HeldOutPredictions, TuningResult
from nbayes.tuning.streaming_regression import FullData, plan_buckets

MAX_HELD_OUT_ROWS = 4000  # over all folds
# With a target precision or recall, more held-out rows give a narrower confidence interval.
MAX_HELD_OUT_ROWS_WITH_TARGETS = 100_000
MIN_FOLDS_WITH_TARGETS = 5
# An ensemble with character n-grams has many components, so it holds out these rows whatever they cost.
MIN_HELD_OUT_ROWS_WITH_CHAR_NGRAMS = 2500
MAX_FOLDS = 2 * FOLD_COUNT
MAX_FIVE_FOLD_ROWS = 1500  # A text sample this small has five folds, which speeds up grid searches.
MAX_SCORES = 24_000_000  # float32 values, over all folds
MIN_PILOT_LOSS_RATIO = 1.05  # the held-out loss of the pilot alone, over that of the ensemble
MIN_PILOT_GAIN = 3.0  # in log likelihood of the held-out rows
MIN_REPORTED_WEIGHT = 0.005


class AutoTuner:
    """Fits the auto method's ensemble by k-fold cross-validation on the sample."""

    def __init__(
        self,
        statistics: TrainingStatistics,
        sample: Sample,
        settings: Settings,
        numeric_counts: NumericCounts,
    ) -> None:
        release_memory()
        self._statistics = statistics
        self._settings = settings
        self._sample_weights = compute_sample_weights(sample, statistics)
        self._trainer = ComponentTrainer(
            statistics=statistics,
            sample=rehash_conflicting_duplicates(sample),
            sample_weights=self._sample_weights,
            settings=settings,
            numeric_counts=numeric_counts,
        )
        self._folds = self._create_folds()
        terms = np.concatenate([np.empty(0, np.uint64), *(fold.required_terms for fold in self._folds)])
        self.required_terms = sort_unique(terms)

    def fit(self, segment_paths: Sequence[str], full_data: FullData, resources: Resources) -> TuningResult:
        trainer = self._trainer
        regression_weights = trainer.cross_validate(self._folds, segment_paths, resources)
        fold_scores = list(map(self._get_fold_scores, self._folds))
        fit = select_ensemble(fold_scores, trainer.statistics.spec, resources.thread_count)
        if bucketing := self._plan_streaming(fit, resources.thread_count):
            regression_weights[REGRESSION_COMPONENT] = trainer.stream_regression(
                self._folds, full_data, bucketing, resources.thread_count
            )
            fit = select_ensemble(fold_scores, trainer.statistics.spec, resources.thread_count)
        held_out, policy = self._calibrate_and_evaluate(fit, resources.thread_count)
        uses_gaussians = fit.weights_by_name.get(GAUSSIAN_COMPONENT)
        path = storage.make_unique_path(resources.scratch_directory, ".tuned")
        trainer.build_ensemble(
            component_weights=fit.weights_by_name,
            column_weights=fit.column_weights,
            regression_weights=regression_weights,
            bin_counts=trainer.bins.counts,
            char_ngram_counts=trainer.char_ngram_counts,
            gaussians=trainer.fit_gaussians(np.empty(0, np.int64)) if uses_gaussians else None,
        ).write(path)
        alpha = 1.0 if self._settings.alpha is None else self._settings.alpha
        return TuningResult(
            training_statistics=self._statistics.replace_numeric_counts(trainer.bins.count_matrix),
            hyperparameters=Hyperparameters(
                "auto", alpha, self._settings.prior, tuple(trainer.bins.edges), path
            ),
            held_out=held_out,
            choices=self._describe_choices(fit, regression_weights[REGRESSION_COMPONENT].row_count),
            decision_policy=policy,
        )

    def _create_folds(self) -> list[Fold]:
        """Return as many folds as the regressions' budget allows, or more if targets or n-grams need them."""
        trainer = self._trainer
        fold_count = min(regression.max_folds for regression in trainer.regressions.values())
        if self._settings.has_targets:
            fold_count = max(fold_count, MIN_FOLDS_WITH_TARGETS)
        if trainer.statistics.spec.char_ngrams:
            fold_count = max(
                fold_count, MIN_HELD_OUT_ROWS_WITH_CHAR_NGRAMS * MAX_FOLDS // len(trainer.sample)
            )
        max_rows = MAX_HELD_OUT_ROWS_WITH_TARGETS if self._settings.has_targets else MAX_HELD_OUT_ROWS
        fold_rows = _select_fold_rows(trainer.statistics, trainer.sample, max_rows)
        return list(map(trainer.create_fold, fold_rows[:fold_count]))

    def _plan_streaming(self, fit: EnsembleFit, thread_count: int) -> Bucketing | None:
        """Return more rows for the regression, if there are any and validation shows that they will help."""
        if not self._statistics.spec.schema.text or not self._folds:
            return None
        sample = self._trainer.sample
        pilot = self._trainer.regressions[REGRESSION_COMPONENT].examples
        plan_buckets_below = partial(plan_buckets, sample, pilot, len(self._statistics.labels))
        if not plan_buckets_below(MAX_HASH):
            return None
        # Independent terms need only counts. With many classes a pilot is too small to show a dependence,
        # but the test that selected bigrams has already shown one.
        if (
            not self._statistics.spec.bigrams
            and refit_without(fit, {REGRESSION_COMPONENT}, thread_count).loss < fit.loss + MIN_PILOT_GAIN
        ):
            return None
        # If the pilot alone is as good as with the counts of all rows, rows beyond the sample add little.
        count_components = fit.weights_by_name.keys() - {REGRESSION_COMPONENT, PRIOR_COMPONENT}
        is_saturated = (
            refit_without(fit, count_components, thread_count).loss < MIN_PILOT_LOSS_RATIO * fit.loss
        )
        return plan_buckets_below(sample.threshold if is_saturated else MAX_HASH)

    def _get_fold_scores(self, fold: Fold) -> FoldScores:
        """A row whose class or every term occurs only in the fold gets weight 0: no ensemble can help it."""
        is_trained_class = fold.statistics.class_counts > 0
        is_usable = is_trained_class[fold.classes] & (fold.known_counts > 0)
        return FoldScores(
            scores=fold.scores,
            bias=np.where(is_trained_class, 0, LOG_ZERO),
            classes=fold.classes,
            row_weights=self._sample_weights[fold.rows] * is_usable,
        )

    def _calibrate_and_evaluate(
        self, fit: EnsembleFit, thread_count: int
    ) -> tuple[HeldOutPredictions, DecisionPolicy]:
        if not self._folds:
            return HeldOutPredictions.concatenate([]), DecisionPolicy()
        rows, scores, has_known_terms = map(
            np.concatenate, zip(*self._cross_fit(fit, thread_count), strict=True)
        )
        actual = self._trainer.classes[rows]
        policy = DecisionPolicy()
        # Under another prior or a recall shift, the predicted class is not the one that would be calibrated.
        if self._settings.prior == "empirical" and not self._settings.recall_targets:
            policy = DecisionPolicy(
                fit_calibration(scores, actual, self._sample_weights[rows] * has_known_terms)
            )
        evaluator = HeldOutEvaluator(self._statistics, policy, self._settings)
        return evaluator.evaluate_scores(rows, scores, has_known_terms, actual), policy

    def _cross_fit(
        self, fit: EnsembleFit, thread_count: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Score each half of every fold with component weights that are fitted on the other halves.

        Yields a half's row indices, its scores, and whether each row has a known term.
        """
        prior = self._settings.prior
        first_halves = [slice(fold.midpoint) for fold in self._folds]
        second_halves = [slice(fold.midpoint, None) for fold in self._folds]
        for test_halves, training_halves in ((first_halves, second_halves), (second_halves, first_halves)):
            training_scores = list(map(FoldScores.slice_rows, fit.fold_scores, training_halves))
            weights = fit_component_weights(
                training_scores, fit.components, thread_count, fit.weights
            ).weights
            for fold, fold_scores, half in zip(self._folds, fit.fold_scores, test_halves, strict=True):
                scores = fold_scores.slice_rows(half).combine_components(weights)
                scores = scores + compute_prior_shift(self._statistics, prior)  # promotes to float64
                scores[fold.known_counts[half] == 0] = fold.statistics.compute_log_prior(prior)
                yield fold.rows[half], scores, fold.known_counts[half] > 0

    def _describe_choices(self, fit: EnsembleFit, example_count: int) -> dict[str, Any]:
        """Return the manifest's `choices`, whose keys and wording `inspect --json` shows."""
        spec = self._trainer.statistics.spec
        bins = self._trainer.bins
        weights = fit.weights_by_name
        families = [
            family for family in get_feature_groups(spec).families if family.component_names[0] in weights
        ]
        mean_log_alpha = np.average(
            np.log([alpha for family in families for alpha in family.alphas]),
            weights=[weights[name] + 1e-9 for family in families for name in family.component_names],
        )
        alpha = self._settings.alpha
        summands = [
            f"{weight:.2f} {name}" for name, weight in weights.items() if weight >= MIN_REPORTED_WEIGHT
        ]
        uses_regression = example_count and weights[REGRESSION_COMPONENT]
        choices = {
            "terms": ", ".join(family.name for family in families),
            "smoothing": f"about {np.exp(mean_log_alpha):.2g}" if alpha is None else f"{alpha:g}, as given",
            "blend": " + ".join(summands) or "none",
            "correction": f"learned from {example_count:,} rows" if uses_regression else "none",
        }
        if fit.column_weights:
            columns = zip(spec.schema.text, fit.column_weights, strict=True)
            choices["text columns"] = ", ".join(f"{weight:.2f} × {name}" for name, weight in columns)
        if spec.schema.numeric:
            choices["bins"] = (
                f"up to {max(map(len, bins.edges)) + 1} a column, at {bins.level_count} resolutions"
            )
        return choices | {"sample rows": len(self._trainer.sample), "folds": len(self._folds)}


def _select_fold_rows(statistics: TrainingStatistics, sample: Sample, max_rows: int) -> list[np.ndarray]:
    """Return each fold's row indices: a tenth or a fifth of `sample`, starting with `Sample.is_held_out`."""
    spec = statistics.spec
    fold_ids = np.where(
        sample.is_uniform, 2 * sample.folds + (sample.hashes % np.uint64(2)).astype(np.int64), -1
    )
    if spec.char_ngrams and len(sample) <= MAX_FIVE_FOLD_ROWS:
        fold_ids //= 2
    scores_per_row = get_slot_count(spec) * len(get_components(spec)) * len(statistics.labels)
    capacity = min(max_rows, MAX_SCORES // scores_per_row)
    folds: list[np.ndarray] = []
    for fold_id in range(MAX_FOLDS):
        rows = np.flatnonzero(fold_ids == fold_id)
        if len(rows) > capacity:
            if folds:
                break
            rows = rows[sample.hashes[rows] < sample.hashes[rows[capacity]]]  # Duplicates stay together.
        if 0 < sample.duplicate_counts[rows].sum() < statistics.class_counts.sum():
            folds.append(rows)
            capacity -= len(rows)
    return folds
