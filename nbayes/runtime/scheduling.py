"""Load balancing of items over a fixed number of bins."""

import heapq
from collections.abc import Sequence


def assign_least_loaded(sizes: Sequence[int], bin_count: int) -> list[list[int]]:
    """Return each bin's indices into `sizes`, by longest-processing-time-first scheduling.

    Indices are in order of assignment. Ties go to the lower index, of items and of bins.
    """
    bins: list[list[int]] = [[] for _ in range(bin_count)]
    load_heap = [(0, bin_index) for bin_index in range(bin_count)]
    for index in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        load, bin_index = load_heap[0]
        bins[bin_index].append(index)
        heapq.heapreplace(load_heap, (load + sizes[index], bin_index))
    return bins
