"""The sentences that a version stores about its target precision and recalls. They are a stored format."""

from nbayes.significance import compute_wilson_lower_bound

# In format 2, this phrase in a summary is the only record that a target was not met.
UNMET_TARGET_MARKER = "can't be promised"


def is_target_met(summary: str) -> bool:
    """Return whether an element of `DecisionPolicy.target_summaries` reports its target as met."""
    return UNMET_TARGET_MARKER not in summary


def format_precision_summary(target: float, threshold: float, coverage: float, precision: float) -> str:
    return (
        f"For a precision of {target * 100:g}%, the model answers at a probability of {threshold:.4f} or "
        f"more. That covers {coverage:.1%} of the held-out rows, and {precision:.1%} of those are right."
    )


def format_unmet_precision_summary(target: float, row_count: int, has_recall_targets: bool) -> str:
    exception = " but for classes with a target recall" if has_recall_targets else ""
    return (
        f"From {row_count:,} held-out rows, a precision of {target * 100:g}% {UNMET_TARGET_MARKER}, so the "
        f"model gives no answer{exception}. Its best guesses are in the output."
    )


def format_recall_summary(
    label: str, target: float, *, correct: int, support: int, predicted_count: int, row_count: int
) -> str:
    details = (
        f"{correct:,} of its {support:,} held-out rows are found. It is given "
        f"{predicted_count / max(1, row_count):.1%} of all rows, "
        f"and {correct / max(1, predicted_count):.1%} of those are right."
    )
    if compute_wilson_lower_bound(correct, support) < target:
        return f"A recall of {target * 100:g}% {UNMET_TARGET_MARKER} for {label!r}: {details}"
    return f"For a recall of {target * 100:g}% of {label!r}, {details}"
