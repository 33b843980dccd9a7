"""The ScoreLabels job, the first of the two that find label issues."""

from contextlib import closing

from nbayes import storage
from nbayes.jobs.scoring_pass import ScoringPass, SplitScores, read_batches
from nbayes.readers.splits import Split
from nbayes.runtime.parallel import map_ordered
from nbayes.schema.batch import Batch
from nbayes.scoring.dictionary import Dictionary
from nbayes.scoring.leave_one_out import LeaveOneOutScorer
from nbayes.storage.blocks import Block, write_blocks


class ScoreLabels(ScoringPass):
    """One scoring pass of a search for label issues.

    map  splits → split index, a file with each row's `LeaveOneOutScores` for the classes of the shard
    """

    def score_split(
        self, split_index: int, split: Split, dictionary: Dictionary, thread_count: int
    ) -> SplitScores:
        directory = self.resources.scratch_directory
        result = SplitScores(storage.make_unique_path(directory, ".scores"))
        scorer = LeaveOneOutScorer(dictionary)

        def score_batch(batch: Batch) -> Block:
            scores, terms = scorer.score(batch.rows)
            if self.context.pass_count == 1:  # No other shard can change which terms are listed.
                terms, contributions = terms.select_strongest(scores.contributions, len(batch.rows))
                scores = scores._replace(contributions=contributions)
            if self.context.pass_index > 0:
                return scores._asdict()
            return {**scores._asdict(), **terms.to_block(), **batch.to_block()}

        with (
            closing(read_batches(split, self.context, directory, result)) as batches,
            write_blocks(result.path) as writer,
        ):
            for block in map_ordered(score_batch, batches, thread_count):
                writer.add(block)
        return result
