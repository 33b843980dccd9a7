"""The report's data on each class, which report.js renders from JSON, and on each categorical column."""

from collections import defaultdict
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np

from nbayes.config.settings import Settings
from nbayes.counts.segments import open_segment_sum
from nbayes.features.groups import get_feature_groups
from nbayes.metrics.classification import MAX_CLASS_CONFUSIONS
from nbayes.registry.version import Manifest, ModelVersion
from nbayes.reports.top_terms import find_top_terms

TERMS_PER_CLASS = 8
MAX_TERM_LENGTH = 60  # characters
MAX_SCANNED_ENTRIES = 100_000_000  # Finding top terms or common values reads every nonzero entry.
MAX_SUGGESTIONS = 20_000
MAX_SUGGESTIONS_PER_COLUMN = 500


def build_class_data(version: ModelVersion, baseline: ModelVersion | None) -> dict[str, Any]:
    """Return `classes`, as [label, row count, top terms, details], largest first.

    With a `baseline` to compare with, also return its classes as [label, row count, scores].
    """
    terms = _load_top_terms(version, version.manifest.created)
    details = _collect_class_details(version.manifest)
    class_counts = sorted(version.manifest.class_counts.items(), key=lambda item: -item[1])
    data = {
        "classes": [[label, count, terms.get(label, []), details.get(label)] for label, count in class_counts]
    }
    if baseline:
        baseline_details = _collect_class_details(baseline.manifest)
        data["baseline"] = [
            [label, count, baseline_details.get(label, {}).get("scores")]
            for label, count in baseline.manifest.class_counts.items()
        ]
    return data


def _collect_class_details(manifest: Manifest) -> dict[str, dict[str, list[Any]]]:
    """Return each class's `scores`, `curve`, and confusions `for` and `from` others, where it has any."""
    if not manifest.metrics:
        return {}
    details: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for confusion in manifest.metrics.confusions:
        for label, direction, other_label in (
            (confusion.actual, "for", confusion.predicted),
            (confusion.predicted, "from", confusion.actual),
        ):
            if len(details[label][direction]) < MAX_CLASS_CONFUSIONS:
                details[label][direction].append([other_label, confusion.count])
    for metrics in manifest.metrics.classes:
        if metrics.support:
            scores = (round(score, 4) for score in (metrics.precision, metrics.recall, metrics.f1))
            details[metrics.label]["scores"] = [metrics.support, *scores]
            for point in metrics.curve:
                details[metrics.label]["curve"].append([point.min_probability, point.precision, point.recall])
    return details


# `_created` is part of these cache keys, because a deleted and retrained model reuses its version numbers.
@lru_cache(8)
def _load_top_terms(version: ModelVersion, _created: datetime) -> dict[str, list[str]]:
    is_small = version.manifest.entry_count <= MAX_SCANNED_ENTRIES
    top_terms = find_top_terms(version, TERMS_PER_CLASS) if is_small else {}
    return {label: [term[:MAX_TERM_LENGTH] for term in terms] for label, terms in top_terms.items()}


@lru_cache(8)
def find_common_values(version: ModelVersion, _created: datetime) -> dict[str, list[str]]:
    """Return the most frequent values of each categorical column, which the report's form suggests."""
    manifest = version.manifest
    columns = set(manifest.spec.schema.categorical) - set(manifest.spec.schema.date_columns)
    if not columns or manifest.entry_count > MAX_SCANNED_ENTRIES:
        return {}
    limit = min(MAX_SUGGESTIONS_PER_COLUMN, MAX_SUGGESTIONS // len(columns))
    groups = get_feature_groups(manifest.spec)
    is_selected = np.array([column in columns for column in groups.columns]) & ~groups.is_text
    ranked_by_group = defaultdict(list)
    for counts in open_segment_sum(version.totals_paths, list(manifest.class_counts)).map(
        lambda counts: counts[is_selected[counts.groups]], Settings().thread_count
    ):
        for group, total, value in zip(
            counts.groups.tolist(), counts.totals.tolist(), counts.texts.to_list(), strict=True
        ):
            ranked_by_group[group].append((-total, value))
        for ranked in ranked_by_group.values():
            ranked[:] = sorted(ranked)[:limit]
    return {
        groups.columns[group]: [value for _, value in ranked] for group, ranked in ranked_by_group.items()
    }
