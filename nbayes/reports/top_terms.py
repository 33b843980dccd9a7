"""Each class's most discriminative terms, ranked by frequency-weighted log odds ratio."""

from itertools import chain

import numpy as np

from nbayes.config.settings import Settings
from nbayes.counts.matrix import CountMatrix
from nbayes.counts.segments import open_segment_sum
from nbayes.counts.statistics import CountStatistics
from nbayes.features.terms import UNIT_LENGTH
from nbayes.model.methods.training_statistics import TrainingStatistics, bin_numeric_counts
from nbayes.model.parameters import Parameters
from nbayes.registry.version import ModelVersion
from nbayes.storage.blocks import BlockFile

# A count matrix, the indices of some of its nonzero entries, and their scores.
Candidates = tuple[CountMatrix, np.ndarray, np.ndarray]


def find_top_terms(version: ModelVersion, term_count: int) -> dict[str, list[str]]:
    """Return, by label, up to `term_count` terms that are frequent in that class and rare in the others."""
    parameters = Parameters.read(BlockFile(version.dictionary_files.parameters))
    spec = version.manifest.spec
    labels = parameters.labels
    statistics = TrainingStatistics(
        spec, labels, parameters.class_counts, CountStatistics.read(version.statistics_path, labels)
    )
    if parameters.edges:
        statistics = bin_numeric_counts(statistics, parameters.edges)
    count_sums = statistics.count_statistics.count_sums  # of shape (n_groups, n_classes)
    log_size_ratios = np.log((count_sums.sum(axis=1, keepdims=True) - count_sums + 1) / (count_sums + 1))
    min_scores = np.zeros(len(labels))  # the score to exceed to enter each class's top terms

    def select_candidates(counts: CountMatrix) -> Candidates:
        groups = counts.repeat_per_entry(counts.groups)
        # Under unit weighting, an occurrence in a text of about 64 terms counts as one.
        unit = spec.count_unit * (
            np.where(parameters.groups.is_text[groups], UNIT_LENGTH / 8, 1) if spec.weighting == "unit" else 1
        )
        in_class = counts.counts / unit
        out_of_class = counts.repeat_per_entry(counts.totals) / unit - in_class
        scores = np.log1p(in_class) * (
            np.log((in_class + 1) / (out_of_class + 1)) + log_size_ratios[groups, counts.classes]
        )
        entries = np.flatnonzero(scores > min_scores[counts.classes])
        entries = entries[np.lexsort((-scores[entries], counts.classes[entries]))]
        classes = counts.classes[entries]
        entries = entries[np.arange(len(entries)) - np.searchsorted(classes, classes) < term_count]
        return counts, entries, scores[entries]

    def select_non_numeric_candidates(counts: CountMatrix) -> Candidates:
        return select_candidates(
            counts[~parameters.groups.is_numeric[counts.groups]] if spec.schema.numeric else counts
        )

    top_terms: list[list[tuple[float, str]]] = [[] for _ in labels]  # (negated score, term), sorted
    for counts, entries, scores in chain(
        open_segment_sum(version.totals_paths, labels).map(
            select_non_numeric_candidates, Settings().thread_count
        ),
        map(select_candidates, [statistics.count_statistics.numeric_counts] if parameters.edges else []),
    ):
        term_indices = np.searchsorted(counts.offsets, entries, "right") - 1
        terms = parameters.groups.describe(
            counts.texts[term_indices], counts.groups[term_indices], parameters.edges
        )
        for term, class_index, score in zip(
            terms, counts.classes[entries].tolist(), scores.tolist(), strict=True
        ):
            top_terms[class_index] = ranked = sorted([*top_terms[class_index], (-score, term)])[:term_count]
            min_scores[class_index] = -ranked[-1][0] if len(ranked) == term_count else 0
    return {label: [term for _, term in ranked] for label, ranked in zip(labels, top_terms, strict=True)}
