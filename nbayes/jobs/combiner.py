"""The Combiner job."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import msgspec
import numpy as np

from nbayes import storage
from nbayes.config.label_values import resolve_class_name
from nbayes.config.resources import Resources
from nbayes.counts.labels import LabelEncoder
from nbayes.counts.sample_index import IN_TRAINING_FILE
from nbayes.jobs.base import Job
from nbayes.jobs.scoring_pass import ShardResult, open_score_files, sort_shard_results
from nbayes.metrics.classification import ConfusionCounts, evaluate_predictions
from nbayes.model.dictionary.files import DictionaryFiles
from nbayes.output.formatter import OutputColumns, PredictionFormatter, filter_column
from nbayes.output.writers import WRITERS
from nbayes.runtime.parallel import map_ordered
from nbayes.schema.batch import Batch
from nbayes.scoring.dictionary import Dictionary
from nbayes.scoring.hierarchy import BranchScores
from nbayes.scoring.postprocessing import PostProcessor
from nbayes.scoring.scorer import ScoredRows


class CombineContext(msgspec.Struct):
    parameters_path: str  # the path of the dictionary's parameters file
    columns: OutputColumns
    format: str | None  # None to write nothing
    evaluate: bool
    label_renames: dict[str, str]  # applied to the true and the predicted labels of an evaluation


class OutputPart(msgspec.Struct):
    """The path of one split's predictions, and sums over them."""

    path: str | None
    confusion_counts: list[ConfusionCounts] = []  # in an evaluation, one for each `SampleIndex` membership
    no_evidence_count: int = 0
    class_counts: list[tuple[int, int]] = []  # class index and row count
    probability_sum: float = 0.0  # the sum over the predicted classes


class Combiner(Job[CombineContext]):
    """Selects each row's top classes over all shards, with exact probabilities.

    map     references → split index, one pass's scores for the split
    reduce  split index → its part of the output, or its confusion counts
    """

    CONTEXT = CombineContext

    def mapper(self, _: None, task: Any) -> Iterator[tuple[int, Any]]:
        yield from task

    def reducer(self, split_index: int, results: Iterator[Any]) -> Iterator[tuple[int, OutputPart]]:
        yield split_index, combine_split(sort_shard_results(results), self.context, self.resources)


def combine_split(
    results: Sequence[ShardResult], context: CombineContext, resources: Resources
) -> OutputPart:
    """Combine every pass's scores for a split, and write or evaluate its predictions."""
    dictionary = Dictionary(DictionaryFiles(context.parameters_path, vocabulary="", shards=()))
    formatter = PredictionFormatter(dictionary, context.columns, results[0].file_names)
    files = open_score_files(results)
    top = max(context.columns.top, 2 if context.columns.explain else 1)
    writer = WRITERS[context.format](context.columns.types) if context.format else None
    part = OutputPart(storage.make_unique_path(resources.scratch_directory, ".part") if writer else None)
    labels = [resolve_class_name(label, context.label_renames) for label in dictionary.parameters.labels]
    class_counts = np.zeros(len(labels), np.int64)
    confusion_counts: list[list[ConfusionCounts]] = []

    def combine_block(index: int) -> tuple[object, ScoredRows, np.ndarray]:
        """Return the block's output, its scores, and a mask of the rows that count in the part's sums."""
        first_block = files[0][index]
        scored = reduce(
            lambda left, right: left.combine(right, top),
            (ScoredRows.from_block(file[index]) for file in files[1:]),
            ScoredRows.from_block(first_block),
        )
        batch = Batch.from_block(first_block)
        mask = ~np.isin(batch.file_indices, results[0].excluded_file_indices)
        output = None
        if writer:
            table = formatter.format_table(batch, scored, results[0].line_offset)
            output = writer.encode(table if mask.all() else [filter_column(column, mask) for column in table])
        if context.evaluate:
            is_labeled = batch.rows.labels.lengths > 0
            row_sets = (
                np.flatnonzero(is_labeled & (first_block["familiarity"] == membership))
                for membership in range(IN_TRAINING_FILE + 1)
            )
            confusion_counts.append(
                [
                    _evaluate_rows(batch, scored, rows, formatter, labels, context.label_renames)
                    for rows in row_sets
                ]
            )
            mask &= is_labeled
        mask[list(batch.rejected)] = False
        return output, scored, mask

    def iter_output_blocks() -> Iterator[object]:
        for output, scored, mask in map_ordered(combine_block, range(len(files[0])), resources.thread_count):
            known_counts = scored.known_counts[mask]
            ranking = scored.ranking.keep_top_class()[mask]
            predictions = formatter.post_processor.predict(ranking, None, known_counts)
            part.no_evidence_count += int((known_counts == 0).sum())
            part.probability_sum += float(predictions.probabilities.sum())
            np.add.at(class_counts, ranking.classes[:, 0], 1)
            yield output

    if writer and part.path:
        with storage.create(part.path) as file:
            writer.write(file, iter_output_blocks())
    else:
        list(iter_output_blocks())
    part.confusion_counts = [ConfusionCounts.merge(counts) for counts in zip(*confusion_counts, strict=True)]
    part.class_counts = [(int(index), int(class_counts[index])) for index in np.flatnonzero(class_counts)]
    return part


def _evaluate_rows(
    batch: Batch,
    scored: ScoredRows,
    rows: np.ndarray,
    formatter: PredictionFormatter,
    labels: list[str],
    label_renames: dict[str, str],
) -> ConfusionCounts:
    """Return the confusion counts of the rows at the indices `rows`. `labels` are the renamed classes."""
    if not len(rows):
        return ConfusionCounts.merge([])
    encoder = LabelEncoder()
    true_indices = encoder.encode(batch.rows.labels[rows])
    post_processor = formatter.post_processor
    ranking = scored.ranking[rows]
    branches = scored.branches and BranchScores(*(array[rows] for array in scored.branches))
    predictions = post_processor.predict(ranking, branches, scored.known_counts[rows])
    return evaluate_predictions(
        post_processor if labels == post_processor.labels else PostProcessor(labels, post_processor.policy),
        predictions,
        ranked_scores=post_processor.remove_shifts(ranking),
        actual_labels=[label_renames.get(name, name) for name in encoder.names],
        actual=true_indices,
        min_probability=formatter.columns.min_probability,
    )
