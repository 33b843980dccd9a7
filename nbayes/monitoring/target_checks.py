"""The promotion gate's checks of `target_precision` and `target_recall`."""

from collections.abc import Iterator

from nbayes.model.decision_policy import UNREACHABLE_PROBABILITY
from nbayes.registry.version import Manifest

MIN_COVERAGE = 0.01  # the fraction of held-out rows that a version with a target precision must answer
MIN_COVERAGE_RATIO = 0.25  # to the current version's coverage, at the same targets
MAX_FALSE_POSITIVE_RATE = 0.99  # of a class with a target recall
COVERAGE_SETTINGS = ("target_precision", "target_recall", "levels")


def check_precision_target(new: Manifest, old: Manifest | None) -> Iterator[str]:
    """Yield a refusal reason if `target_precision` makes `new` withhold all or nearly all of its answers."""
    target = new.settings.get("target_precision")
    if target is None:
        return
    target_text = f"the target precision of {target * 100:g}%"
    coverage = new.decision_policy.coverage
    if new.decision_policy.min_probability == UNREACHABLE_PROBABILITY:
        exception = " outside the classes with a target recall" if new.decision_policy.shifts else ""
        yield (
            f"it can't reach {target_text}, so it would answer no row{exception} "
            "(lower the target, or add labelled rows)"
        )
    if coverage is None:
        return
    old_coverage = (
        old.decision_policy.coverage if old and new.has_same_settings(old, COVERAGE_SETTINGS) else None
    )
    reason = f"at {target_text} it answers only {coverage:.1%} of the held-out rows"
    if old_coverage is not None and coverage < MIN_COVERAGE_RATIO * old_coverage:
        yield f"{reason}, down from {old_coverage:.1%}"
    # A current version below MIN_COVERAGE was promoted by the user, who thereby accepted such a coverage.
    elif coverage < MIN_COVERAGE and (old_coverage is None or old_coverage >= MIN_COVERAGE):
        yield reason


def check_recall_targets(manifest: Manifest) -> Iterator[str]:
    """Yield a refusal reason for each `target_recall` that is missed, or met by predicting a single class.

    A recall that reaches its target on too few rows for the confidence interval is only a warning.
    """
    for label, result in manifest.decision_policy.recall_results.items():
        target_text = f"the target recall of {result.target * 100:g}% for {label!r}"
        if result.recall is None:
            yield f"it can't apply {target_text}, as no held-out row has that class"
        elif result.recall < result.target:
            yield f"it misses {target_text}: its recall on held-out rows is {result.recall:.1%}"
        elif result.false_positive_rate >= MAX_FALSE_POSITIVE_RATE:
            yield (
                f"to reach {target_text}, it predicts that class for "
                f"{result.false_positive_rate:.1%} of the other classes' held-out rows"
            )
