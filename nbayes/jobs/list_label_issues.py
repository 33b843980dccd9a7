"""The ListLabelIssues job, the second of the two that find label issues."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from nbayes import storage
from nbayes.config.resources import Resources
from nbayes.jobs.base import Job
from nbayes.jobs.scoring_pass import ShardResult, open_score_files, sort_shard_results
from nbayes.model.parameters import Parameters
from nbayes.native.strings import StringArray
from nbayes.output.formatter import format_row_ids
from nbayes.runtime.parallel import map_ordered
from nbayes.schema.batch import Batch
from nbayes.scoring.explanations import ExplanationTerms, FeatureContribution, list_top_contributions
from nbayes.scoring.leave_one_out import NO_LABEL, LeaveOneOutScores
from nbayes.storage.blocks import BlockFile

MARGIN_DECIMALS = 4


class LabelIssueContext(msgspec.Struct):
    parameters_path: str  # of the leave-one-out dictionary
    kept_columns: tuple[str, ...]


class LabelIssueRow(msgspec.Struct):
    """A labeled row that a model of all the other rows assigns to another class."""

    id: str
    kept_values: list[str]  # of `LabelIssueContext.kept_columns`
    given_label: str
    suggested_label: str
    margin: float  # the log odds of the suggested label against the given label
    contributions: list[FeatureContribution]  # the terms that most favor the suggested label


class ListLabelIssues(Job[LabelIssueContext]):
    """Lists the rows whose given class has a lower leave-one-out score than another class of any shard.

    map     references → split index, one pass's scores for the split
    reduce  split index → the path of a JSON Lines file of its `LabelIssueRow`s, in input order
    """

    CONTEXT = LabelIssueContext

    def mapper(self, _: None, task: Any) -> Iterator[tuple[int, Any]]:
        yield from task

    def reducer(self, split_index: int, results: Iterator[Any]) -> Iterator[tuple[int, str]]:
        yield split_index, write_split_issues(sort_shard_results(results), self.context, self.resources)


def write_split_issues(
    results: Sequence[ShardResult], context: LabelIssueContext, resources: Resources
) -> str:
    """Combine every pass's scores for a split, write its label issues, and return the file's path."""
    parameters = Parameters.read(BlockFile(context.parameters_path))
    file_names = StringArray.from_list(results[0].file_names)
    files = open_score_files(results)

    def list_block_issues(index: int) -> list[LabelIssueRow]:
        first_block = files[0][index]
        batch = Batch.from_block(first_block)
        terms = ExplanationTerms.from_block(first_block)
        scores = LeaveOneOutScores.from_block(first_block)
        for file in files[1:]:
            scores = scores.combine(LeaveOneOutScores.from_block(file[index]), terms.rows)
        margins = (scores.other_scores - scores.given_scores).round(MARGIN_DECIMALS)
        rows = np.flatnonzero((scores.given_classes != NO_LABEL) & (margins > 0))
        ids = format_row_ids(batch, file_names, results[0].line_offset)[rows].to_list()
        kept_columns = [batch.kept_columns[name][rows].to_list() for name in context.kept_columns]
        contributions = list_top_contributions(parameters, terms, scores.contributions, len(margins))
        return [
            LabelIssueRow(
                id=ids[position],
                kept_values=[column[position] for column in kept_columns],
                given_label=parameters.labels[scores.given_classes[row]],
                suggested_label=parameters.labels[scores.other_classes[row]],
                margin=float(margins[row]),
                contributions=contributions[row],
            )
            for position, row in enumerate(rows.tolist())
        ]

    path = storage.make_unique_path(resources.scratch_directory, ".part")
    with storage.create(path) as output:
        for issues in map_ordered(list_block_issues, range(len(files[0])), resources.thread_count):
            output.write(msgspec.json.Encoder().encode_lines(issues))
    return path
