"""Mapping labels to class indices."""

import numpy as np

from nbayes.counts.vocabulary import Vocabulary
from nbayes.errors import DataError
from nbayes.features.categorical import extract_cell_terms
from nbayes.messages import format_setting
from nbayes.native.strings import StringArray
from nbayes.schema.definition import MAX_CLASSES


class LabelEncoder:
    """Assigns ids to labels in order of first occurrence."""

    def __init__(self) -> None:
        self._vocabulary = Vocabulary()

    def encode(self, labels: StringArray) -> np.ndarray:
        """Return each label's id, assigning new ids to new labels. No label may be empty."""
        class_ids = np.empty(len(labels), np.uint32)
        self._vocabulary.assign_ids(extract_cell_terms(labels, 0), class_ids)
        validate_class_count(self._vocabulary.size)
        return class_ids

    @property
    def names(self) -> list[str]:
        """The labels, indexed by id."""
        return self._vocabulary.texts.to_list()

    def sort(self) -> tuple[list[str], np.ndarray]:
        """Return the sorted labels, and each id's rank among them."""
        names = self.names
        order = sorted(range(len(names)), key=names.__getitem__)
        return [names[class_id] for class_id in order], np.argsort(np.array(order, np.int64))


def find_class_indices(labels: StringArray, class_names: list[str]) -> np.ndarray:
    """Return each label's index in `class_names`, or -1."""
    class_hashes = StringArray.from_list(class_names).compute_hashes()
    label_hashes = labels.compute_hashes()
    order = np.argsort(class_hashes)
    indices = order[np.searchsorted(class_hashes[order], label_hashes).clip(max=len(class_hashes) - 1)]
    return np.where(class_hashes[indices] == label_hashes, indices, -1)


def validate_class_count(class_count: int) -> None:
    if class_count > MAX_CLASSES:
        raise DataError(
            f"The data has more than {MAX_CLASSES:,} classes, the limit. "
            f"Is {format_setting('label')} the right column?"
        )
