"""Checks that a label column contains classes: not keys, lists of tags, texts or placeholders."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from nbayes.errors import DataError
from nbayes.messages import format_name_list, format_setting, get_logger
from nbayes.native.strings import StringArray
from nbayes.schema.definition import MAX_CLASSES

log = get_logger(__name__)

MAX_SINGLETON_ROWS = 100  # A data set this small may legitimately have a class for each row.
PLACEHOLDER_LABEL_PATTERN = re.compile(r"(?i)null|nan|n/a|undefined|\(blank\)|\(none\)|none|-+|\?")
TOTAL_LABEL_PATTERN = re.compile(r"(?i)(.+ |sub-?)?totals?:?")


def format_label_hint() -> str:
    return f"Name the column of classes with {format_setting('label')}."


def validate_labels_repeat(label_arrays: Iterable[StringArray], column_name: str) -> None:
    """Fail if nearly every row has a distinct label. This consumes only as many arrays as it needs."""
    hashes = np.empty(0, np.uint64)
    row_count = 0
    for labels in label_arrays:
        labels = labels[labels.lengths > 0]
        hashes = np.union1d(hashes, labels.compute_hashes())
        row_count += len(labels)
        if len(hashes) > MAX_CLASSES or row_count > 2 * MAX_CLASSES:
            break
    if row_count > MAX_SINGLETON_ROWS and len(hashes) > 0.9 * row_count:
        raise DataError(
            f"The labels in {column_name!r} are nearly all distinct ({len(hashes):,} in {row_count:,} rows), "
            f"so that is surely the wrong column. {format_label_hint()}"
        )


def are_mostly_distinct(label_arrays: Sequence[StringArray]) -> bool:
    """Return whether fewer than 10% of the nonempty labels repeat an earlier one."""
    hashes = np.sort(np.concatenate([labels[labels.lengths > 0].compute_hashes() for labels in label_arrays]))
    return int(np.count_nonzero(hashes[1:] == hashes[:-1])) < 0.1 * len(hashes)


def validate_single_label(label_counts: Counter[str], column_name: str) -> None:
    """Fail if the labels are lists of tags. Unlike the later parts of a path, a tag can also come first."""
    for separator in ",|;":
        tags = {label: [tag.strip(" []{}'\"") for tag in label.split(separator)] for label in label_counts}
        first_tags = {label_tags[0] for label_tags in tags.values()}
        compound_labels = [label for label in tags if len(tags[label]) > 1]
        tag_lists = [
            label for label in compound_labels if first_tags.intersection(tags[label][1:]) - {tags[label][0]}
        ]
        if (
            len(tag_lists) >= 3
            and 2 * len(tag_lists) > len(compound_labels)
            and sum(label_counts[label] for label in tag_lists) > 0.03 * label_counts.total()
        ):
            raise DataError(
                f"The labels in {column_name!r} are lists of tags, such as "
                f"{format_name_list(tag_lists[:2])}. That is multi-label data, and a model gives a row one "
                "class. Keep one tag for each row, or train a model for each tag. If each combination "
                "really is a class, join its tags with +."
            )


def validate_label_first(labels: list[str], texts: list[str], file_name: str) -> None:
    """Fail if the `texts` of `label<TAB>text` lines repeat as classes do, and the `labels` don't."""
    distinct_text_count = len(set(texts))
    if (
        len(labels) >= 10
        and distinct_text_count > 1
        and len(set(labels)) > max(len(labels) / 2, 3 * distinct_text_count)
    ):
        raise DataError(
            f"{file_name}: the label seems to come last, and with no header it must come first. "
            f"Give the order with {format_setting('columns', 'text,label')}."
        )


def warn_suspicious_labels(label_counts: Counter[str]) -> None:
    """Warn about labels that are nearly equal, or that look like totals or missing values."""
    for variants in group_case_variants(label.rstrip(".") for label in label_counts)[:3]:
        similar = sorted(label for label in label_counts if label.rstrip(".") in variants)
        log.warning(f"Labels are kept as written, so {format_name_list(similar)} are different classes.")
    if suspicious := sorted(
        label
        for label in label_counts
        if PLACEHOLDER_LABEL_PATTERN.fullmatch(label) or TOTAL_LABEL_PATTERN.fullmatch(label)
    ):
        log.warning(
            "Learned as classes, though they look like totals or missing values: "
            f"{format_name_list(suspicious)}."
        )


def group_case_variants(values: Iterable[str]) -> list[list[str]]:
    """Return the groups of `values` that differ only in the case or width of their letters."""
    groups: dict[str, list[str]] = {}
    for value in sorted(set(values)):
        groups.setdefault(unicodedata.normalize("NFKC", value).casefold(), []).append(value)
    return [group for key, group in groups.items() if len(group) > 1 and len(key) > 1]
