"""Prequential (test-then-train) evaluation: the current version's accuracy on newly labelled rows."""

from collections import Counter
from collections.abc import Iterable

import msgspec
import numpy as np

from nbayes.config.label_values import normalize_label, resolve_class_name
from nbayes.config.settings import Settings
from nbayes.counts.labels import LabelEncoder, find_class_indices
from nbayes.counts.sample import Sample
from nbayes.counts.sample_index import SEEN, UNSEEN, SampleIndex
from nbayes.metrics.classification import MIN_METRIC_ROWS, ConfusionCounts, Metrics
from nbayes.registry.version import LiveAccuracy, ModelVersion
from nbayes.scoring.dictionary import Dictionary
from nbayes.significance import compute_pooled_standard_error

# These three bound time and memory.
MAX_ROWS_PER_FILE = 2000
MAX_ROWS = 50_000
MAX_SCORES_PER_FILE = 4_000_000
Z_THRESHOLD = 4.0
MIN_RENAMED_ROWS = 5


class FileEvaluation(msgspec.Struct):
    name: str
    row_count: int
    accuracy: float
    expected_accuracy: float  # the held-out accuracy, reweighted to the file's classes
    is_hard: bool  # whether the model is significantly less confident than usual, or many classes are new
    has_shuffled_labels: bool


class PrequentialEvaluation(msgspec.Struct):
    accuracy: LiveAccuracy | None = None
    files: list[FileEvaluation] = []
    renamed_classes: dict[str, str] = {}  # old label → the new label that has taken over its rows


def evaluate_on_new_rows(
    current: ModelVersion, new_files: Iterable[tuple[str, Sample]], settings: Settings
) -> PrequentialEvaluation:
    """Evaluate `current` on each (file name, sample) of `new_files`. `settings` renames its classes."""
    manifest = current.manifest
    renamed = np.array(
        [resolve_class_name(label, settings.label_renames) for label in manifest.class_counts], object
    )
    labels = sorted(set(renamed))
    # Classes that now have the same label become adjacent columns, whose probabilities are summed.
    class_order = np.argsort(renamed, kind="stable")
    label_starts = np.searchsorted(renamed[class_order], np.array(labels, object))
    dictionary = None
    capacity = MAX_ROWS
    files = []
    file_counts = []
    for name, sample in new_files:
        max_rows = min(MAX_ROWS_PER_FILE, MAX_SCORES_PER_FILE // len(renamed), capacity)
        rows = sample.rows[_find_new_rows(sample, current.sample_index)[:max_rows]]
        if not len(rows):
            continue
        capacity -= len(rows)
        if dictionary is None:
            dictionary = Dictionary(
                current.dictionary_files, settings.memory_bytes, settings.thread_count
            ).load()
        probabilities = np.add.reduceat(
            dictionary.compute_probabilities(rows)[:, class_order], label_starts, axis=1
        )
        encoder = LabelEncoder()
        actual = encoder.encode(rows.labels)
        file_counts.append(
            ConfusionCounts.from_predictions(
                actual_labels=encoder.names,
                actual=actual,
                predicted_labels=labels,
                predicted=probabilities.argmax(axis=1),
                probabilities=probabilities.max(axis=1),
            )
        )
        if manifest.metrics:
            classes = find_class_indices(rows.labels, labels)
            files.append(_evaluate_file(name, probabilities, classes, labels, baseline=manifest.metrics))
    counts = ConfusionCounts.merge(file_counts)
    has_metrics = counts.row_count >= MIN_METRIC_ROWS
    return PrequentialEvaluation(
        accuracy=LiveAccuracy(current.number, counts.compute_metrics()) if has_metrics else None,
        files=files,
        renamed_classes=_detect_renamed_classes(counts, set(labels)),
    )


def _find_new_rows(sample: Sample, index: SampleIndex) -> np.ndarray:
    """Return the uniformly sampled rows, without the training rows if the file overlaps the training data."""
    rows = np.flatnonzero(sample.is_uniform)
    membership = index.get_membership(sample.hashes[rows])
    if index.has_training_overlap(int((membership == SEEN).sum()), int((membership == UNSEEN).sum())):
        return rows[membership == UNSEEN]
    return rows


def _evaluate_file(
    name: str, probabilities: np.ndarray, actual: np.ndarray, labels: list[str], baseline: Metrics
) -> FileEvaluation:
    """Shuffled labels score no higher than random labels would, on rows that are no harder than usual.

    Misrouted rows with corrected labels disagree with the model too. But it is uncertain about them, or it
    ranks their labels high. `actual` indexes `labels`, and is -1 for a new class.
    """
    is_uncertain = _is_less_confident(probabilities, baseline)
    is_hard = bool(is_uncertain or np.mean(actual < 0) > 0.05)
    log_probabilities = np.log(probabilities[actual >= 0].clip(1e-300))
    actual = actual[actual >= 0]
    if not len(actual):
        return FileEvaluation(
            name, len(probabilities), 0.0, baseline.accuracy, is_hard, has_shuffled_labels=False
        )
    predicted = log_probabilities.argmax(axis=1)
    class_fractions = np.bincount(actual, minlength=len(labels)) / len(actual)
    accuracy = float(np.mean(predicted == actual))
    chance_accuracy = float(class_fractions[predicted].mean())
    # A recall on few rows is shrunk towards zero, so that rare classes raise no false alarm.
    recalls = {
        normalize_label(metrics.label): metrics.recall * metrics.support / (metrics.support + 1)
        for metrics in baseline.classes
    }
    expected = float(class_fractions @ [recalls.get(label, 0.0) for label in labels])
    error = compute_pooled_standard_error(max(0.05, expected * (1 - expected)), len(actual), baseline.rows)
    is_inaccurate = accuracy < (chance_accuracy + expected) / 2 and expected - accuracy > Z_THRESHOLD * error
    gaps = log_probabilities.max(axis=1, keepdims=True) - log_probabilities
    ranks_labels_high = gaps[np.arange(len(actual)), actual].mean() < 0.7 * (gaps @ class_fractions).mean()
    return FileEvaluation(
        name=name,
        row_count=len(actual),
        accuracy=accuracy,
        expected_accuracy=expected,
        is_hard=is_hard,
        has_shuffled_labels=bool(is_inaccurate and not ranks_labels_high and not is_uncertain),
    )


def _is_less_confident(probabilities: np.ndarray, baseline: Metrics) -> bool:
    uncertainties = 1 - probabilities.max(axis=1)
    baseline_uncertainty = 1 - baseline.confidence
    variance = max(float(uncertainties.var()), baseline_uncertainty / 4)
    error = compute_pooled_standard_error(variance, len(uncertainties), baseline.rows)
    return uncertainties.mean() > 1.25 * baseline_uncertainty + 3 * error


def _detect_renamed_classes(counts: ConfusionCounts, old_labels: set[str]) -> dict[str, str]:
    """Return old label → new label where a new class is mostly predicted as a nearly absent old class."""
    support = Counter[str]()
    for actual, _, count in counts.outcomes:
        support[actual] += count
    return {
        predicted: actual
        for actual, predicted, count in counts.outcomes
        if actual not in old_labels
        and count >= max(MIN_RENAMED_ROWS, 0.6 * support[actual])
        and support[predicted] <= count / 5
    }
