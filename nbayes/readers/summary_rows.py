"""Finding a report's totals and captions in labelled data, where they would be learned as classes."""

import numpy as np

from nbayes.schema.batch import Rows
from nbayes.schema.label_checks import TOTAL_LABEL_PATTERN

CAPTION_REASON = "a footer: it follows a blank line at the end of the file, and has a label but no feature"
TOTAL_REASON = "a total: its numbers are the sums of the rows above, and no other row has its label"
NAMED_TOTAL_REASON = "a total: its label says so, and it has no text or category"


def find_named_totals(rows: Rows, ends_file: bool) -> dict[int, str]:
    """Return a reason for each row with a label such as `Grand Total` and only numbers, by row index.

    In a numeric table every row has only numbers, so there it must be the last row and have a unique label.
    """
    if rows.text or rows.categorical.width:
        candidates = np.flatnonzero(~_has_terms(rows))
    elif ends_file and rows.numeric.size:
        hashes = rows.labels.compute_hashes()
        candidates = np.array([] if hashes[-1] in hashes[:-1] else [len(rows) - 1], np.int64)
    else:
        return {}
    labels = zip(candidates.tolist(), rows.labels[candidates].to_list(), strict=True)
    return {row: NAMED_TOTAL_REASON for row, label in labels if TOTAL_LABEL_PATTERN.fullmatch(label)}


def _has_terms(rows: Rows) -> np.ndarray:
    return sum((column.lengths for column in rows.text), rows.categorical.lengths.sum(axis=1)) > 0


def find_summary_rows(rows: Rows, trailing_row_count: int, is_whole_file: bool) -> dict[int, str]:
    """Return a reason for each caption and each row of sums, by row index. Sums need `is_whole_file`."""
    has_terms = _has_terms(rows)
    has_features = has_terms | ~np.isnan(rows.numeric).all(axis=1)
    last_row = np.flatnonzero(has_features)[-1] if has_features.any() else len(rows)
    start = max(last_row + 1, len(rows) - trailing_row_count)
    summaries = {row: CAPTION_REASON for row in range(start, len(rows)) if rows.labels.lengths[row]}
    if is_whole_file and (has_features & ~has_terms).any():
        _, first_rows, counts = np.unique(rows.labels.compute_hashes(), return_index=True, return_counts=True)
        candidates = np.intersect1d(first_rows[counts == 1], np.flatnonzero(has_features & ~has_terms))
        group_start = 0
        earlier_sum = np.zeros(rows.numeric.shape[1])
        for row in candidates[candidates > 1].tolist():
            group_sum = np.nansum(rows.numeric[group_start:row], axis=0)
            values = rows.numeric[row]
            matches = np.isclose([group_sum, earlier_sum + group_sum], values, rtol=1e-9) | np.isnan(values)
            if matches.all(axis=1).any() and np.nan_to_num(values).any():
                summaries[row] = TOTAL_REASON
                group_start = row + 1
                earlier_sum += group_sum
    return summaries
