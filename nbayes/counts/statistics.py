"""Sums over a count matrix, from which the methods compute their parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nbayes.counts.matrix import EMPTY_COUNTS, Addend, CountMatrix, sum_counts
from nbayes.counts.segments import make_class_mapping, remap_classes
from nbayes.features.groups import get_feature_groups
from nbayes.features.terms import FeatureSpec
from nbayes.native import I64, U16, OutI64, kernel
from nbayes.storage.blocks import BlockFile, write_blocks


@dataclass(frozen=True)
class CountStatistics:
    """Sums over all the counts, such as each class's total and the vocabulary's size."""

    count_sums: np.ndarray  # (n_groups, n_classes)
    term_counts: np.ndarray  # (n_groups,): the vocabulary size
    entry_counts: np.ndarray  # (n_classes,): the number of nonzero entries
    histogram: np.ndarray  # rows of (class, count, number of terms); empty unless the weighting is "presence"
    # The numeric columns' terms, which the other fields exclude until they are binned.
    numeric_counts: CountMatrix = EMPTY_COUNTS

    @classmethod
    def from_counts(cls, counts: CountMatrix, spec: FeatureSpec, class_count: int) -> "CountStatistics":
        """Return the statistics of the non-numeric terms, with the numeric ones in `numeric_counts`."""
        if not spec.schema.numeric:
            return cls.from_all_counts(counts, spec, class_count)
        is_numeric = get_feature_groups(spec).is_numeric[counts.groups]
        return replace(
            cls.from_all_counts(counts[~is_numeric], spec, class_count), numeric_counts=counts[is_numeric]
        )

    @classmethod
    def from_all_counts(cls, counts: CountMatrix, spec: FeatureSpec, class_count: int) -> "CountStatistics":
        """Return the statistics of all the terms in `counts`, including numeric ones."""
        group_count = len(get_feature_groups(spec))
        count_sums = np.zeros((group_count, class_count), np.int64)
        entry_counts = np.zeros(class_count, np.int64)
        values = counts.counts.astype(np.int64, copy=False)
        _sum_by_group(counts.groups, counts.offsets, counts.classes, values, count_sums.ravel(), entry_counts)
        histogram = np.empty((0, 3), np.int64)
        if spec.weighting == "presence":
            keys, frequencies = np.unique(values << 16 | counts.classes, return_counts=True)
            histogram = np.column_stack([keys & 0xFFFF, keys >> 16, frequencies])
        return cls(
            count_sums=count_sums,
            term_counts=np.bincount(counts.groups, minlength=group_count),
            entry_counts=entry_counts,
            histogram=histogram,
        )

    @classmethod
    def merge(
        cls, added: Sequence["CountStatistics"], subtracted: Sequence["CountStatistics"] = ()
    ) -> "CountStatistics":
        """Return the sum of `added` minus the sum of `subtracted`."""
        addends = [(part, 1) for part in added] + [(part, -1) for part in subtracted]
        rows = np.concatenate([part.histogram * [1, 1, sign] for part, sign in addends])
        keys, inverse = np.unique(rows[:, 1] << 16 | rows[:, 0], return_inverse=True)
        frequencies = np.bincount(inverse, rows[:, 2], len(keys)).astype(np.int64)
        return cls(
            count_sums=np.sum([sign * part.count_sums for part, sign in addends], axis=0),
            term_counts=np.sum([sign * part.term_counts for part, sign in addends], axis=0),
            entry_counts=np.sum([sign * part.entry_counts for part, sign in addends], axis=0),
            histogram=np.column_stack([keys & 0xFFFF, keys >> 16, frequencies])[frequencies != 0],
            numeric_counts=sum_counts([Addend(part.numeric_counts, sign) for part, sign in addends]),
        )

    def write(self, path: str, labels: Sequence[str]) -> None:
        with write_blocks(path, labels=labels) as writer:
            writer.add(
                {
                    "mass": self.count_sums,
                    "terms": self.term_counts,
                    "pairs": self.entry_counts,
                    "histogram": self.histogram,
                }
            )
            writer.add(self.numeric_counts.to_block())

    @classmethod
    def read(cls, path: str, labels: Sequence[str]) -> "CountStatistics":
        """Return the statistics at `path`, indexed by `labels`, which must include the stored ones."""
        file = BlockFile(path)
        block = file[0]
        stored = cls(
            count_sums=block["mass"],
            term_counts=block["terms"],
            entry_counts=block["pairs"],
            histogram=block["histogram"],
            numeric_counts=CountMatrix.from_blocks([file[1]]),
        )
        mapping = make_class_mapping(file.meta["labels"], labels)
        if mapping is None:
            return stored
        remapped = replace(
            stored,
            count_sums=np.zeros((len(stored.count_sums), len(labels)), np.int64),
            entry_counts=np.zeros(len(labels), np.int64),
            histogram=np.column_stack([mapping[stored.histogram[:, 0]], stored.histogram[:, 1:]]),
            numeric_counts=remap_classes(stored.numeric_counts, mapping),
        )
        remapped.count_sums[:, mapping] = stored.count_sums
        remapped.entry_counts[mapping] = stored.entry_counts
        return remapped


@kernel
def _sum_by_group(
    groups: U16, offsets: I64, classes: U16, counts: I64, count_sums: OutI64, entry_counts: OutI64
) -> None:
    """Add up `count_sums`, which is flattened, and `entry_counts`, one run of equal `groups` at a time."""
    start = np.uint64(0)
    for term in range(len(groups)):
        if term + 1 == len(groups) or groups[term + 1] != groups[term]:
            group_offset = np.uint64(groups[term] * len(entry_counts))
            end = np.uint64(offsets[term + 1])
            for entry in range(start, end):
                count_sums[group_offset + classes[entry]] += counts[entry]
                entry_counts[classes[entry]] += 1
            start = end
