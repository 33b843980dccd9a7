"""The promotion gate: whether a new version may become the current one.

No version is evaluated on its own training rows. To add a check, call it from `run_gate_checks`.
benchmarks/gate.py measures the thresholds' false refusals and false promotions.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nbayes.config.label_values import normalize_label, resolve_class_name
from nbayes.config.settings import Settings
from nbayes.counts.labels import find_class_indices
from nbayes.counts.sample import Sample
from nbayes.counts.sample_index import UNSEEN
from nbayes.messages import format_name_list
from nbayes.metrics.gate_metrics import GateMetrics
from nbayes.model.decision_policy import DecisionPolicy
from nbayes.monitoring.baseline_checks import Baseline, check_against_baselines, collect_baselines
from nbayes.monitoring.prequential import PrequentialEvaluation
from nbayes.monitoring.target_checks import check_precision_target, check_recall_targets
from nbayes.native.strings import StringArray
from nbayes.registry.promotion_log import PromotionLogEntry
from nbayes.registry.version import Manifest, ModelVersion
from nbayes.schema.definition import Schema
from nbayes.scoring.dictionary import Dictionary
from nbayes.scoring.postprocessing import PostProcessor
from nbayes.significance import compute_proportion_standard_error, run_sign_test

MIN_ROW_RATIO = 0.5  # to the current version's rows
# A class with at least this fraction and this number of rows must not disappear.
MIN_PROTECTED_CLASS_FRACTION = 0.01
MIN_PROTECTED_CLASS_ROWS = 10
MAX_HARD_ROW_FRACTION = 0.02  # With more hard new rows, held-out metrics are expected to change.
# The test against chance level needs this much data: held-out rows, mean rows per class, and AUC precision.
MIN_CHANCE_TEST_ROWS = 200
MIN_ROWS_PER_CLASS = 2
MAX_AUC_STANDARD_ERROR = 0.07
# Changing one of these settings is no reason for a model to be worse, so the comparisons still apply.
SETTINGS_IGNORED_IN_COMPARISON = {"alpha", "shards", "format", "encoding", "max_rejected", "id"}
ROW_SELECTION_SETTINGS = ("window_days", "latest_by", "time")


class Candidate(NamedTuple):
    """A new version, with the data that the gate evaluates it on."""

    version: ModelVersion
    sample: Sample
    prequential: PrequentialEvaluation  # of the current version, on the candidate's new rows


def check_min_accuracy(manifest: Manifest, min_accuracy: float | None) -> list[str]:
    """Return a refusal reason if `min_accuracy` is missed. This check applies even with the gate off."""
    if min_accuracy is None or (manifest.metrics and manifest.metrics.accuracy >= min_accuracy):
        return []
    if manifest.metrics is None:
        return ["there are too few rows to measure its accuracy against the minimum"]
    return [f"its accuracy, {manifest.metrics.accuracy:.1%}, is below {min_accuracy:.1%}"]


def run_gate_checks(
    candidate: Candidate,
    current: ModelVersion | None,
    log_entries: list[PromotionLogEntry],
    settings: Settings,
) -> list[str]:
    """Return the reasons to refuse `candidate`, followed by probable causes. An empty list promotes it."""
    manifest = candidate.version.manifest
    baselines = collect_baselines(current, log_entries)
    reasons = list(_check_better_than_chance(manifest))
    if current:
        reasons += _check_data_loss(manifest, current.manifest)
        reasons += (
            f"the labels in {file.name} look scrambled: the current model agrees with {file.accuracy:.0%} of "
            f"{file.row_count:,} sampled new rows, where {file.expected_accuracy:.0%} is usual"
            for file in candidate.prequential.files
            if file.has_shuffled_labels
        )
        if _has_same_configuration(manifest, current.manifest):
            reasons += _run_mcnemar_test(candidate, current, settings)
        if manifest.gate_metrics and is_comparable(candidate, current):
            reasons += check_against_baselines(manifest.gate_metrics, baselines)
    if reasons:  # A missed target alone implicates no class or file.
        reasons += _describe_degraded_classes(manifest.gate_metrics, baselines)
        reasons += _describe_changed_files(candidate, current)
    return [
        *check_precision_target(manifest, current.manifest if current else None),
        *check_recall_targets(manifest),
        *reasons,
    ]


def is_comparable(candidate: Candidate, current: ModelVersion) -> bool:
    """Return whether held-out metrics should match earlier ones. New settings or hard rows change them."""
    hard_count = sum(file.row_count for file in candidate.prequential.files if file.is_hard)
    hard_fraction = hard_count / max(1, min(len(candidate.sample), current.manifest.rows.used))
    return hard_fraction < MAX_HARD_ROW_FRACTION and _has_same_configuration(
        candidate.version.manifest, current.manifest
    )


def have_same_feature_columns(schema: Schema, other: Schema) -> bool:
    """Return whether the schemas' row hashes, which are computed from the features, are comparable."""
    return (schema.text, schema.categorical, schema.numeric) == (other.text, other.categorical, other.numeric)


def _has_same_configuration(new: Manifest, old: Manifest) -> bool:
    names = (new.settings.keys() | old.settings.keys()) - SETTINGS_IGNORED_IN_COMPARISON
    return new.has_same_settings(old, names) and have_same_feature_columns(new.spec.schema, old.spec.schema)


def _check_better_than_chance(manifest: Manifest) -> Iterator[str]:
    """Refuse a model that neither beats the majority class's accuracy nor has an AUC above chance level."""
    metrics = manifest.gate_metrics
    row_count = manifest.rows.used
    if not (metrics and metrics.macro_auc) or row_count < MIN_ROWS_PER_CLASS * len(manifest.class_counts):
        return
    auc = metrics.macro_auc.auc
    error = metrics.macro_auc.standard_error
    majority = max(manifest.class_counts.values()) / row_count
    beats_majority = metrics.accuracy > majority + 3 * compute_proportion_standard_error(
        majority, metrics.rows
    )
    has_enough_data = metrics.rows >= MIN_CHANCE_TEST_ROWS and error <= MAX_AUC_STANDARD_ERROR
    if has_enough_data and auc < 0.5 + 2.5 * error and not beats_majority:
        yield f"it does no better than guessing: its held-out AUC is {auc:.2f}, and 0.50 is chance"


def _check_data_loss(new: Manifest, old: Manifest) -> Iterator[str]:
    if not new.has_same_settings(old, ROW_SELECTION_SETTINGS):
        return
    if new.rows.used < MIN_ROW_RATIO * old.rows.used:
        yield f"the rows fell from {old.rows.used:,} to {new.rows.used:,}"
    min_count = max(MIN_PROTECTED_CLASS_ROWS, MIN_PROTECTED_CLASS_FRACTION * old.rows.used)
    renames = new.label_renames
    # A class that an old rename created may disappear when the renames change.
    exempt_labels = set(old.label_renames.values()) if renames != old.label_renames else set()
    for label, count in old.class_counts.items():
        is_missing = count >= min_count and resolve_class_name(label, renames) not in new.class_counts
        if is_missing and label not in exempt_labels:
            yield f"the class {label!r}, which had {count / old.rows.used:.0%} of the rows, is gone"


def _run_mcnemar_test(candidate: Candidate, current: ModelVersion, settings: Settings) -> Iterator[str]:
    """Compare the versions on the candidate's held-out rows that `current` also held out or never saw."""
    sample = candidate.sample
    new_predictions = candidate.version.sample_index.get_predictions(sample.hashes)
    old_predictions = current.sample_index.get_predictions(sample.hashes)
    unseen = np.flatnonzero(
        (new_predictions >= 0) & (current.sample_index.get_membership(sample.hashes) == UNSEEN)
    )
    if len(unseen):
        dictionary = Dictionary(current.dictionary_files, settings.memory_bytes, settings.thread_count).load()
        # Held-out predictions are made without the decision policy's shifts, so these are too.
        post_processor = PostProcessor(dictionary.parameters.labels, DecisionPolicy())
        old_predictions[unseen] = dictionary.score(
            sample.rows[unseen], post_processor=post_processor
        ).ranking.classes[:, 0]
    rows = np.flatnonzero((old_predictions >= 0) & (new_predictions >= 0))
    # Two classes of a version before format 3 may normalize to one label, and then have the same index.
    old_labels = [normalize_label(label) for label in current.manifest.class_counts]
    old_indices = find_class_indices(StringArray.from_list(old_labels), old_labels)
    new_labels = list(candidate.version.manifest.class_counts)
    was_correct = (
        old_indices[old_predictions[rows]] == find_class_indices(sample.rows.labels, old_labels)[rows]
    )
    is_correct = new_predictions[rows] == find_class_indices(sample.rows.labels, new_labels)[rows]
    regressed = int((was_correct & ~is_correct).sum())
    improved = int((is_correct & ~was_correct).sum())
    if run_sign_test(regressed, improved, z_threshold=3.5) and regressed - improved > 0.025 * len(rows):
        yield (
            f"it gets {is_correct.mean():.1%} of {len(rows):,} held-out rows right, "
            f"down from {was_correct.mean():.1%}"
        )


def _describe_degraded_classes(metrics: GateMetrics | None, baselines: list[Baseline]) -> Iterator[str]:
    """Name the classes with the most errors beyond those of the most accurate baseline."""
    best = max(baselines, key=lambda baseline: baseline.metrics.accuracy, default=None)
    old_classes = best.metrics.classes if best else {}
    new_errors = Counter[str]()
    for label, (support, _, correct) in metrics.classes.items() if metrics else ():
        old_support, _, old_correct = old_classes.get(label, (1, 1, 1))
        new_errors[label] = round(support * old_correct / max(1, old_support) - correct)
    if labels := [label for label, count in new_errors.most_common(3) if count > 0]:
        yield f"the most new errors are in {format_name_list(labels)}"


def _describe_changed_files(candidate: Candidate, current: ModelVersion | None) -> Iterator[str]:
    """Name the new files that `current` agrees with least, or else any new files, and the removed files."""
    files = candidate.version.inputs.files
    evaluations = sorted(candidate.prequential.files, key=lambda file: file.accuracy - file.expected_accuracy)
    names = [f"{file.name} ({file.accuracy:.0%} as predicted)" for file in evaluations]
    names = names or [file.name for file in files if not (current and current.inputs.contains(file))]
    if names:
        yield f"the new or changed files are {_format_file_names(names)}"
    paths = {file.path for file in files}
    if current and (removed := [file.name for file in current.inputs.files if file.path not in paths]):
        yield f"the files that are gone are {_format_file_names(removed)}"


def _format_file_names(names: list[str]) -> str:
    return ", ".join(names[:3]) + (" and others" if len(names) > 3 else "")
