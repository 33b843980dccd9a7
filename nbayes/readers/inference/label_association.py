"""Measuring how well a sample of a column predicts the labels, to choose its type and detect label leaks."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress

MIN_SAMPLE_ROWS = 20  # With fewer, all values may differ by chance.
MIN_LOG_GAIN = 5.0  # Noise reaches this in fewer than 1% of columns.
INTEGER_PATTERN = re.compile(r"[0-9]{1,40}")
UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Chinese
# Splits a cell such as shop4471.example.com.
TOKEN_PATTERN = re.compile(rf"[{UNSPACED_SCRIPTS}]|[^\W\d_{UNSPACED_SCRIPTS}]+|\d+")


def should_tokenize(cells: Sequence[str], labels: Sequence[str]) -> bool:
    """Return whether the tokens of `cells` predict `labels` better than the whole cells do."""
    tokens = [set(TOKEN_PATTERN.findall(cell[:400].casefold())) for cell in cells]
    return _predicts_better(tokens, [{cell.casefold()} - {""} for cell in cells], labels)


def are_categorical_codes(cells: Sequence[str], labels: Sequence[str]) -> bool:
    """Return whether `cells` are integers that predict `labels` better unbinned, as postcodes can."""
    values = set(cells) - {""}
    if not 2 < len(values) <= len(cells) // 4 or not all(map(INTEGER_PATTERN.fullmatch, values)):
        return False
    # Numeric features keep 13 significant bits, so above 8,192 their resolution is 1 in 4,096.
    truncated = {
        value: int(value) >> (shift := max(0, int(value).bit_length() - 13)) << shift for value in values
    }
    ranks = {number: rank for rank, number in enumerate(sorted(set(truncated.values())))}
    if len(values) > 2 * MIN_SAMPLE_ROWS and len(ranks) > 0.8 * len(values):
        return False
    bin_count = 1 << int(math.log2(len(cells)) / 2)
    bins = [{str(ranks[truncated[cell]] * bin_count // len(ranks))} if cell else set() for cell in cells]
    return _predicts_better([{cell} - {""} for cell in cells], bins, labels)


def is_label_leak(cells: Sequence[str], labels: Sequence[str]) -> bool:
    """Return whether the majority label of each repeated value in `cells` is nearly always correct."""
    joint_counts = Counter(compress(zip(cells, labels, strict=True), labels))
    majority_counts = {cell: count for (cell, _), count in reversed(joint_counts.most_common()) if count > 1}
    error_count = joint_counts.total() - sum(majority_counts.values())
    baseline_error_count = joint_counts.total() - max(Counter(filter(None, labels)).values(), default=0)
    return baseline_error_count >= MIN_SAMPLE_ROWS // 2 and error_count <= 0.08 * baseline_error_count


def _predicts_better(
    candidate: Sequence[set[str]], baseline: Sequence[set[str]], labels: Sequence[str]
) -> bool:
    """Return whether one set of terms for each row is significantly more predictive than another."""
    baseline_gain = max(0, _compute_leave_one_out_gain(baseline, labels))
    return _compute_leave_one_out_gain(candidate, labels) > 1.1 * baseline_gain + MIN_LOG_GAIN


def _compute_leave_one_out_gain(row_terms: Sequence[set[str]], labels: Sequence[str]) -> float:
    """Return the leave-one-out log-likelihood ratio of `labels` given `row_terms`, against the prior."""
    rows = [(terms, label) for terms, label in zip(row_terms, labels, strict=True) if label]
    class_counts = Counter(label for _, label in rows)
    term_counts = Counter(term for terms, _ in rows for term in terms)
    joint_counts = Counter((term, label) for terms, label in rows for term in terms)
    log_gain = 0.0
    for terms, label in rows:
        prior = max(0.5, class_counts[label] - 1) / len(rows)
        weight_sum = gain_sum = 1e-9
        for term in terms:
            # A term is uninformative if only this row has it, or if all rows do.
            weight = 1 - term_counts[term] / len(rows) if term_counts[term] > 1 else 0.0
            weight_sum += weight
            gain_sum += weight * (joint_counts[term, label] - 1 + 2 * prior) / (term_counts[term] + 1) / prior
        log_gain += math.log(gain_sum / weight_sum)
    return log_gain
