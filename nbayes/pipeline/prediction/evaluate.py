"""Computing an evaluation's metrics, without the rows that the version was trained on."""

from nbayes.config.label_values import normalize_label
from nbayes.counts.sample_index import IN_TRAINING_FILE, SEEN, UNSAMPLED, UNSEEN
from nbayes.errors import DataError
from nbayes.jobs.combiner import OutputPart
from nbayes.messages import format_name_list, get_logger
from nbayes.metrics.classification import ConfusionCounts, Metrics
from nbayes.pipeline.context import RunContext
from nbayes.pipeline.prediction.plan import PredictionPlan
from nbayes.pipeline.prediction.score import InputSummary
from nbayes.pipeline.training.exclusions import describe_exclusions
from nbayes.registry.version import ModelVersion

log = get_logger(__name__)


def evaluate_predictions(
    context: RunContext, plan: PredictionPlan, summary: InputSummary, parts: list[OutputPart]
) -> tuple[Metrics, int, bool]:
    """Return the metrics, the number of training rows, and whether the metrics exclude those."""
    if not any(part.class_counts for part in parts):
        cause = describe_exclusions(context.settings, summary.row_count, summary.too_old, summary.superseded)
        raise DataError(f"{context.source.description}: {cause or 'no row has a label to compare with'}.")
    version = context.registry.get_version(plan.version)
    counts_by_status = [
        ConfusionCounts.merge(counts)
        for counts in zip(*(part.confusion_counts for part in parts if part.confusion_counts), strict=True)
    ]
    test_counts, training_row_count = _exclude_training_rows(version, counts_by_status)
    is_test = bool(test_counts.row_count)
    if training_row_count:
        row_count = sum(counts.row_count for counts in counts_by_status)
        scope = f"are for {test_counts.row_count:,} others" if is_test else "are therefore not a test"
        log.warning(
            f"The model was trained on {training_row_count:,} of these {row_count:,} rows. "
            f"The metrics {scope}."
        )
    reported_counts = test_counts if is_test else ConfusionCounts.merge(counts_by_status)
    metrics = reported_counts.compute_metrics(plan.columns.min_probability)
    _warn_unknown_labels(metrics, version)
    return metrics, training_row_count, is_test


def _exclude_training_rows(
    version: ModelVersion, counts: list[ConfusionCounts]
) -> tuple[ConfusionCounts, int]:
    """Return the test rows' confusion counts and the estimated number of training rows.

    `counts` is indexed by a row's status in the version's sample index.
    """
    seen_count = counts[SEEN].row_count
    unseen_count = counts[UNSEEN].row_count
    training_row_count = counts[IN_TRAINING_FILE].row_count
    if not version.sample_index.has_training_overlap(seen_count, unseen_count):
        return ConfusionCounts.merge([counts[UNSEEN], counts[SEEN], counts[UNSAMPLED]]), training_row_count
    # With an overlap, only the sample can prove that a row is not training data.
    unsampled_estimate = round(counts[UNSAMPLED].row_count * seen_count / (seen_count + unseen_count))
    return counts[UNSEEN], training_row_count + seen_count + unsampled_estimate


def _warn_unknown_labels(metrics: Metrics, version: ModelVersion) -> None:
    model_labels = dict.fromkeys(map(normalize_label, version.manifest.class_counts))
    unknown = [entry for entry in metrics.classes if entry.label not in model_labels and not entry.precision]
    if 2 * sum(entry.support for entry in unknown) > metrics.rows:
        log.warning(
            "Most rows have a label that the model lacks: %s. Its classes are %s.",
            format_name_list(entry.label for entry in unknown),
            format_name_list(model_labels),
        )
