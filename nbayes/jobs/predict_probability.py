"""The PredictProbability job."""

from contextlib import closing, nullcontext

import numpy as np

from nbayes import storage
from nbayes.counts.sample import hash_rows
from nbayes.counts.sample_index import IN_TRAINING_FILE, SampleIndex
from nbayes.jobs.scoring_pass import ScoringContext, ScoringPass, SplitScores, read_batches
from nbayes.model.dictionary.term_index import UNKNOWN_TERM
from nbayes.output.formatter import PredictionFormatter
from nbayes.readers.splits import Split
from nbayes.runtime.parallel import map_ordered, raise_if_cancelled
from nbayes.schema.batch import Batch
from nbayes.scoring.dictionary import Dictionary
from nbayes.scoring.encoding import EncodedRows
from nbayes.storage.blocks import Block, BlockFile, write_blocks

# The sample of each block from which the fraction of unknown terms is estimated.
SAMPLED_ROW_COUNT = 256
SAMPLED_TERM_COUNT = 16_384


class PredictProbability(ScoringPass):
    """One scoring pass of a prediction.

    map  splits → split index, a file with each row's top classes in the shard and their softmax normalizer
    """

    def score_split(
        self, split_index: int, split: Split, dictionary: Dictionary, thread_count: int
    ) -> SplitScores:
        directory = self.resources.scratch_directory
        if self.context.encoded_paths:
            formatter = PredictionFormatter(dictionary, self.context.columns)
            return score_cached_rows(
                self.context.encoded_paths[split_index], formatter, directory, thread_count
            )
        return score_input_rows(split, self.context, dictionary, directory, thread_count)


def score_input_rows(
    split: Split, context: ScoringContext, dictionary: Dictionary, directory: str, thread_count: int
) -> SplitScores:
    """Read, encode and score a split, and cache its encoded rows if the context allows that."""
    result = SplitScores(storage.make_unique_path(directory, ".scores"))
    is_first_pass = context.pass_index == 0
    formatter = PredictionFormatter(dictionary, context.columns)
    sample_index = SampleIndex.read(context.sample_index_path) if context.sample_index_path else None
    is_training_file = np.isin([file.name for file in split.files], context.training_files)

    def score_batch(batch: Batch) -> tuple[Block, EncodedRows]:
        encoded = dictionary.encode(batch.rows, context.columns.explain)
        scored = formatter.score(encoded)
        block = dict(
            (scored.keep_top_contributions() if context.pass_count == 1 else scored).to_block(is_first_pass)
        )
        if sample_index:
            block["familiarity"] = np.where(
                is_training_file[batch.file_indices],
                np.uint8(IN_TRAINING_FILE),
                sample_index.get_membership(hash_rows(batch.rows)),
            )
        return {**block, **batch.to_block()} if is_first_pass else block, encoded

    term_counts = np.zeros((2, len(dictionary.parameters.groups)), np.int64)
    cache_path = storage.make_unique_path(directory, ".encoded")
    cache_capacity = context.encoded_cache_ratio * max(split.size, 1)
    with (
        closing(read_batches(split, context, directory, result)) as batches,
        write_blocks(result.path) as score_writer,
        write_blocks(cache_path) if cache_capacity else nullcontext() as cache_writer,
    ):
        for block, encoded in map_ordered(score_batch, formatter.limit_batch_sizes(batches), thread_count):
            score_writer.add(block)
            cache_capacity -= sum(array.nbytes for array in encoded.to_block().values())
            if cache_writer and cache_capacity >= 0:
                cache_writer.add(encoded.to_block())
            if is_first_pass:
                _count_sampled_terms(encoded, term_counts)
    result.term_counts = term_counts.tolist()
    result.encoded_path = cache_path if cache_writer and cache_capacity >= 0 else None
    return result


def score_cached_rows(
    cache_path: str, formatter: PredictionFormatter, directory: str, thread_count: int
) -> SplitScores:
    """Score the encoded rows that the first pass cached.

    Compared with reading the input again, this saves 22% of a prediction's CPU time with 3 passes and 46%
    with 8.
    """
    result = SplitScores(storage.make_unique_path(directory, ".scores"))
    cache = BlockFile(cache_path)

    def score_block(index: int) -> Block:
        raise_if_cancelled()
        return formatter.score(EncodedRows.from_block(cache[index])).to_block(with_terms=False)

    with write_blocks(result.path) as writer:
        for block in map_ordered(score_block, range(len(cache)), thread_count):
            writer.add(block)
    return result


def _count_sampled_terms(encoded: EncodedRows, term_counts: np.ndarray) -> None:
    """Add the first rows' terms to `term_counts[0]` and their unknown terms to `term_counts[1]`, by group."""
    for terms in encoded.term_sets:
        lengths = np.diff(terms.offsets[: SAMPLED_ROW_COUNT + 1])
        # A very long row, such as one with an attachment, would dominate the estimate.
        max_length = 5 * np.median(lengths) + 50 if len(lengths) else 0
        sampled = np.flatnonzero(np.repeat(lengths <= max_length, lengths)[:SAMPLED_TERM_COUNT])
        groups = terms.groups[sampled]
        term_counts[0] += np.bincount(groups, minlength=term_counts.shape[1])
        term_counts[1] += np.bincount(
            groups[terms.term_ids[sampled] == UNKNOWN_TERM], minlength=term_counts.shape[1]
        )
