"""The auto method: an ensemble of scorers of the counts, summed into one weight for each (term, class) entry.

Each feature type has three scorers. For text they are multinomial, multinomial with every class scaled to the
same size, and complement. For a table's cells they are the categorical method at three strengths of
smoothing. Tuning evaluates these same formulas, and chooses the weight of each component.
"""

from dataclasses import replace
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from nbayes.counts.matrix import Addend, CountMatrix, sum_counts
from nbayes.counts.segments import HashRange
from nbayes.counts.statistics import CountStatistics
from nbayes.features.groups import get_feature_groups
from nbayes.features.terms import BIGRAM_GROUP, UNIT_LENGTH, FeatureSpec
from nbayes.model.methods.base import MIN_ALPHA, Hyperparameters, Method, TermWeights
from nbayes.model.methods.training_statistics import TrainingStatistics
from nbayes.model.methods.weight_table import WeightTable
from nbayes.model.parameters import Parameters
from nbayes.native import (
    I64,
    U8,
    U16,
    Matrix,
    OutF32,
    kernel,
    make_readonly_array_type,
    make_writable_array_type,
)
from nbayes.storage.blocks import BlockFile, write_blocks

# Arrays of shape (n_scorers, n_entries).
ScorerWeights = Annotated[np.ndarray, make_readonly_array_type(np.float32, 2)]
OutScorerWeights = Annotated[np.ndarray, make_writable_array_type(np.float32, 2)]

SCORERS_PER_FAMILY = 3

# Versions store these names.
REGRESSION_COMPONENT = "correction"
CHAR_NGRAM_REGRESSION_COMPONENT = "correction on pieces"
GAUSSIAN_COMPONENT = "gaussian"
PRIOR_COMPONENT = "prior"


class Component(NamedTuple):
    """One component of the ensemble, with the mean and the scale of the prior on its weight."""

    name: str
    default_weight: float
    prior_scale: float


class CountScorers:
    """The scorers of counts: k gives a class Σ x · (coefficient[k, group, class] + weight[k, term, class]).

    Numeric columns are excluded: `nbayes.tuning.bins` scores their bins at several resolutions.
    """

    def __init__(self, statistics: TrainingStatistics, alpha: float | None) -> None:
        self._statistics = statistics
        self._count_sums = statistics.count_statistics.count_sums
        self._groups = get_feature_groups(statistics.spec)
        # A row of n terms sums to √n units, and each term has 1/√n. Text is smoothed in units of such a term.
        text_sum = float(self._count_sums[: BIGRAM_GROUP + 1].sum()) / statistics.row_unit
        typical_count = UNIT_LENGTH**2 * float(statistics.class_counts.sum()) / max(text_sum, UNIT_LENGTH)
        self._alphas = np.array(
            [get_alphas(feature_type.family.alphas, alpha) for feature_type in self._groups.feature_types]
        )
        self._alphas[self._groups.is_text] *= min(typical_count, UNIT_LENGTH)
        self._alphas *= statistics.row_unit
        self._class_scales = self._count_sums.mean(axis=1, keepdims=True) / self._count_sums.clip(1)

    def compute_coefficients(self) -> np.ndarray:
        """Return what a unit of x adds even for an unseen term, of shape (n_scorers, n_groups, n_classes)."""
        sums = self._count_sums
        is_text = self._groups.is_text
        is_categorical = ~(is_text | self._groups.is_numeric)
        smoothing = (self._alphas.T * self._statistics.count_statistics.term_counts.clip(1))[:, :, None]
        complement_sums = sums[is_text].sum(axis=1, keepdims=True) - sums[is_text]
        coefficients = np.zeros((SCORERS_PER_FAMILY, *sums.shape))
        coefficients[0, is_text] = -np.log(sums[is_text] + smoothing[0, is_text])
        coefficients[2, is_text] = np.log(complement_sums + smoothing[2, is_text])
        coefficients[:, is_categorical] = -np.log(sums[is_categorical] + smoothing[:, is_categorical])
        return coefficients - coefficients.mean(axis=2, keepdims=True)  # Only differences matter.

    def compute_weights(self, counts: CountMatrix) -> np.ndarray:
        """Return what each entry's count adds, of shape (n_scorers, n_entries). A count of 0 adds 0."""
        ratios = np.empty((SCORERS_PER_FAMILY, len(counts.counts)), np.float32)
        _compute_likelihood_ratios(
            counts.groups,
            counts.offsets,
            counts.classes,
            counts.counts.astype(np.int64, copy=False),
            counts.totals,
            self._groups.is_text.view(np.uint8),
            self._class_scales,
            self._alphas,
            ratios,
        )
        return np.log(ratios, out=ratios)

    def compute_term_scales(self, groups: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
        """Return the factor on each term's x: its IDF for text, and otherwise 1."""
        idf = compute_idf(frequencies, int(self._statistics.class_counts.sum()))
        return np.where(self._groups.is_text[groups], idf, np.float32(1))

    def compute_log_prior(self) -> np.ndarray:
        """Return the smoothed, unnormalized log prior, of shape (n_classes,)."""
        weights = self._statistics.class_weights
        return np.log(weights * (self._statistics.class_counts.sum() / weights.sum()) + 0.5)


class TunedEnsemble(NamedTuple):
    """The result of tuning the auto method."""

    alpha: float | None  # if the user set one
    component_weights: dict[str, float]  # by component name
    column_weights: list[float]  # of the text columns, if they differ
    gaussians: dict[str, np.ndarray]  # the Gaussian scorer's centers, limits and coefficients, if it is used
    char_ngram_counts: CountMatrix  # empty unless character n-grams are used
    tables: list[WeightTable]  # added to the scorers' weights: softmax regression's, and numeric bins'

    def write(self, path: str) -> None:
        with write_blocks(
            path, alpha=self.alpha, blend=self.component_weights, column_weights=self.column_weights
        ) as writer:
            writer.add(self.gaussians)
            writer.add(self.char_ngram_counts.to_block())
            for table in self.tables:
                writer.add(table._asdict())

    @classmethod
    def read(cls, path: str) -> "TunedEnsemble":
        file = BlockFile(path)
        gaussians, char_ngram_block, *table_blocks = file
        return cls(
            alpha=file.meta["alpha"],
            component_weights=file.meta["blend"],
            column_weights=file.meta["column_weights"],
            gaussians=dict(gaussians),
            char_ngram_counts=CountMatrix.from_blocks([char_ngram_block]),
            tables=[WeightTable(**block) for block in table_blocks],
        )


class Ensemble(Method):
    """The auto method, which computes its weights from the counts and a `TunedEnsemble`."""

    def __init__(self, training_statistics: TrainingStatistics, hyperparameters: Hyperparameters) -> None:
        assert hyperparameters.tuned_path
        self._tuned = TunedEnsemble.read(hyperparameters.tuned_path)
        training_statistics = add_char_ngram_statistics(training_statistics, self._tuned.char_ngram_counts)
        super().__init__(training_statistics, hyperparameters)
        self._scorers = CountScorers(training_statistics, self._tuned.alpha)
        groups = get_feature_groups(training_statistics.spec)
        self._scorer_weights = np.array(  # (n_groups, n_scorers)
            [
                [self._tuned.component_weights.get(name, 0.0) for name in feature_type.family.component_names]
                for feature_type in groups.feature_types
            ]
        )
        self._scorer_weights[groups.is_numeric] = 0
        self.statistics = _densify_bins(self.statistics, len(training_statistics.labels))

    def compute_parameters(self) -> Parameters:
        tuned = self._tuned
        coefficients = np.einsum("gk,kgc->gc", self._scorer_weights, self._scorers.compute_coefficients())
        prior_shift = compute_prior_shift(self.training_statistics, self.hyperparameters.prior)
        parameters = replace(
            self._create_parameters(coefficients),
            bias=tuned.component_weights[PRIOR_COMPONENT] * self._scorers.compute_log_prior() + prior_shift,
            column_weights=np.array(tuned.column_weights),
        )
        if not tuned.gaussians:
            return parameters
        gaussian_coefficients = tuned.component_weights[GAUSSIAN_COMPONENT] * tuned.gaussians["coefficients"]
        return replace(
            parameters,
            coefficients=np.vstack([coefficients, gaussian_coefficients]),
            centers=tuned.gaussians["centers"],
            limits=tuned.gaussians["limits"],
        )

    def select_terms(self, totals: CountMatrix, hash_range: HashRange) -> CountMatrix:
        terms = super().select_terms(totals, hash_range)
        return sum_counts([Addend(terms), Addend(self._tuned.char_ngram_counts.slice_by_hash(*hash_range))])

    def compute_weights(self, counts: CountMatrix) -> TermWeights:
        values = np.sum([table.look_up(counts) for table in self._tuned.tables], axis=0)
        _add_weighted_sums(
            counts.groups, counts.offsets, self._scorer_weights, self._scorers.compute_weights(counts), values
        )
        scales = self._scorers.compute_term_scales(counts.groups, counts.frequencies)
        return TermWeights(counts.offsets, counts.classes, values, scales)


def get_components(spec: FeatureSpec) -> list[Component]:
    """Return the ensemble's components for these features, in the order of their weights."""
    components = [
        Component(*fields)
        for family in get_feature_groups(spec).families
        for fields in zip(family.component_names, family.default_weights, family.prior_scales, strict=True)
    ]
    if spec.char_ngrams:
        components.append(Component(CHAR_NGRAM_REGRESSION_COMPONENT, 0.15, 0.25))
    if spec.schema.numeric:
        components.append(Component(GAUSSIAN_COMPONENT, 0.3, 0.4))
    return [*components, Component(REGRESSION_COMPONENT, 0.4, 0.25), Component(PRIOR_COMPONENT, 0.3, 0.3)]


def get_first_component_indices(spec: FeatureSpec) -> np.ndarray:
    """Return, for each feature group, the index in `get_components` of its first scorer."""
    groups = get_feature_groups(spec)
    starts = {family: SCORERS_PER_FAMILY * index for index, family in enumerate(groups.families)}
    return np.array([starts.get(feature_type.family, 0) for feature_type in groups.feature_types])


def get_alphas(default_alphas: tuple[float, ...], alpha: float | None) -> np.ndarray:
    """Return the smoothing of a family's scorers: the `alpha` setting, or else the defaults."""
    return np.array(default_alphas if alpha is None else [max(alpha, MIN_ALPHA)] * SCORERS_PER_FAMILY)


def add_char_ngram_statistics(statistics: TrainingStatistics, counts: CountMatrix) -> TrainingStatistics:
    """Return `statistics` with a feature group for these `counts` of character n-grams, if there are any."""
    if not len(counts):
        return statistics
    spec = msgspec.structs.replace(statistics.spec, char_ngrams=True)
    padded = replace(
        statistics.count_statistics,
        count_sums=np.pad(statistics.count_statistics.count_sums, ((0, 1), (0, 0))),
        term_counts=np.append(statistics.count_statistics.term_counts, 0),
    )
    added = CountStatistics.from_all_counts(counts, spec, len(statistics.labels))
    return replace(statistics, spec=spec, count_statistics=CountStatistics.merge([padded, added]))


def compute_idf(frequencies: np.ndarray, row_count: int) -> np.ndarray:
    """Return the smoothed inverse document frequency of each term, as float32."""
    # A frequency can exceed `row_count`, as a row may have a term in several columns.
    document_frequencies = np.minimum(frequencies, row_count).astype(np.float32)
    return 1 + np.log((1 + row_count) / (1 + document_frequencies), dtype=np.float32)


def compute_prior_shift(statistics: TrainingStatistics, prior: str | dict[str, float]) -> np.ndarray:
    """Return what to add to scores, which are calibrated to the empirical prior, to apply `prior` instead."""
    return statistics.compute_log_prior(prior) - statistics.compute_log_prior()


def _densify_bins(statistics: CountStatistics, class_count: int) -> CountStatistics:
    """Give every numeric bin an entry for every class, as adjacent bins contribute to its weights."""
    bins = statistics.numeric_counts
    dense_bins = replace(
        bins,
        offsets=np.arange(len(bins) + 1) * class_count,
        classes=np.tile(np.arange(class_count, dtype=np.uint16), len(bins)),
        counts=np.ones(len(bins) * class_count, np.int64),
    )
    entry_counts = statistics.entry_counts + len(bins) - np.bincount(bins.classes, minlength=class_count)
    return replace(statistics, numeric_counts=dense_bins, entry_counts=entry_counts)


@kernel
def _compute_likelihood_ratios(
    groups: U16,
    offsets: I64,
    classes: U16,
    counts: I64,
    totals: I64,
    is_text: U8,
    class_scales: Matrix,
    alphas: Matrix,
    ratios: OutScorerWeights,
) -> None:
    for term in range(len(groups)):
        group = groups[term]
        for entry in range(np.uint64(offsets[term]), np.uint64(offsets[term + 1])):
            count = counts[entry]
            if is_text[group]:
                ratios[0, entry] = 1 + count / alphas[group, 0]
                ratios[1, entry] = 1 + count * class_scales[group, classes[entry]] / alphas[group, 1]
                ratios[2, entry] = 1 + count / (totals[term] - count + alphas[group, 2])
            else:
                for scorer in range(SCORERS_PER_FAMILY):
                    ratios[scorer, entry] = 1 + count / alphas[group, scorer]


@kernel
def _add_weighted_sums(
    groups: U16, offsets: I64, scorer_weights: Matrix, entry_weights: ScorerWeights, values: OutF32
) -> None:
    for term in range(len(groups)):
        for entry in range(np.uint64(offsets[term]), np.uint64(offsets[term + 1])):
            total = 0.0
            for scorer in range(SCORERS_PER_FAMILY):
                total += scorer_weights[groups[term], scorer] * entry_weights[scorer, entry]
            values[entry] += total
