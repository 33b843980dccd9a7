"""The SelectTerms job, with which the driver evaluates or tunes a model without reading all the totals."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
import numpy as np

from nbayes import storage
from nbayes.counts.matrix import HASHES_ARRAY, CountMatrix
from nbayes.counts.segments import TaggedBlocks, open_segment_sum, split_into_blocks, write_segment
from nbayes.counts.totals import TotalsPart
from nbayes.jobs.base import Job
from nbayes.storage.blocks import BlockFile


class TermSelection(msgspec.Struct):
    """Either the terms in a file of sorted hashes, or all that have a minimum frequency."""

    hashes_path: str | None = None
    min_frequency: int = 0


class SelectTerms(Job[TermSelection]):
    """Extracts the totals of the selected terms.

    map  TotalsPart → the path of its segment: the path of a segment with only the selected terms
    """

    CONTEXT = TermSelection

    def mapper(self, _: None, value: Any) -> Iterator[tuple[Any, str]]:
        part = msgspec.convert(value, TotalsPart)
        if self.context.hashes_path:
            select_terms = partial(_select_by_hash, BlockFile(self.context.hashes_path)[0][HASHES_ARRAY])
        else:
            select_terms = partial(_select_by_frequency, self.context.min_frequency)
        totals = open_segment_sum([part.segment_path])
        path = storage.make_unique_path(self.resources.scratch_directory, ".segment")
        write_segment(
            path, totals.labels, totals.map(select_terms, self.resources.thread_count, part.hash_range)
        )
        yield part.segment_path, path


def _select_by_frequency(min_frequency: int, counts: CountMatrix) -> TaggedBlocks:
    return split_into_blocks(counts[counts.frequencies >= min_frequency])


def _select_by_hash(requested_hashes: np.ndarray, counts: CountMatrix) -> TaggedBlocks:
    if not len(counts):
        return []
    start = np.searchsorted(requested_hashes, counts.hashes[0])
    hashes = requested_hashes[start : np.searchsorted(requested_hashes, counts.hashes[-1], "right")]
    indices = np.searchsorted(counts.hashes, hashes)
    return split_into_blocks(counts[indices[counts.hashes[indices] == hashes]])
