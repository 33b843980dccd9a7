"""What a model version stores about its training sample, to distinguish training rows from new ones."""

from dataclasses import dataclass

import numpy as np

from nbayes.counts.sample import Sample
from nbayes.significance import run_poisson_test
from nbayes.storage.blocks import BlockFile, write_block

UNSEEN, SEEN, UNSAMPLED, IN_TRAINING_FILE = range(4)  # a row's membership in a version's training data


@dataclass(frozen=True)
class SampleIndex:
    """The hashes of a version's sampled rows, and its predictions for the held-out ones."""

    threshold: int
    duplicate_fraction: (
        float  # of rows with duplicates, and so of new rows that match a training row by chance
    )
    hashes: np.ndarray  # sorted; includes every training row whose hash is below the threshold
    held_out_hashes: np.ndarray  # sorted
    predicted: np.ndarray  # the class index for each of `held_out_hashes`

    @staticmethod
    def write(path: str, sample: Sample, rows: np.ndarray, predicted: np.ndarray) -> None:
        """Write the index of `sample`, with the `predicted` classes of its held-out row indices `rows`."""
        order = np.argsort(rows)
        counts = np.bincount(np.unique(sample.hashes, return_inverse=True)[1], sample.duplicate_counts)
        write_block(
            path,
            {"hashes": sample.hashes, "held_out": sample.hashes[rows[order]], "predicted": predicted[order]},
            threshold=sample.threshold,
            repeats=float(counts[counts > 1].sum() / max(1, counts.sum())),
        )

    @classmethod
    def read(cls, path: str) -> "SampleIndex":
        file = BlockFile(path)
        block = file[0]
        return cls(
            threshold=file.meta["threshold"],
            duplicate_fraction=file.meta.get("repeats", 0.0),
            hashes=block["hashes"],
            held_out_hashes=block["held_out"],
            predicted=block["predicted"],
        )

    def get_membership(self, hashes: np.ndarray) -> np.ndarray:
        """Return SEEN or UNSEEN for each row hash, or UNSAMPLED if it is absent but above the threshold."""
        membership = np.where(hashes < np.uint64(self.threshold), UNSEEN, UNSAMPLED).astype(np.uint8)
        indices = np.searchsorted(self.hashes, hashes)
        membership[np.append(self.hashes, np.uint64(0))[indices] == hashes] = SEEN
        return membership

    def has_training_overlap(self, seen_count: int, unseen_count: int) -> bool:
        """Return whether more rows are SEEN than chance duplicates of training rows would explain."""
        match_probability = self.duplicate_fraction + 0.005
        return seen_count > 0 and (
            (not unseen_count and match_probability < 0.5)
            or run_poisson_test(seen_count, (seen_count + unseen_count) * match_probability, z_threshold=3)
        )

    def get_predictions(self, hashes: np.ndarray) -> np.ndarray:
        """Return the predicted class index for each row hash, or -1 if the row wasn't held out."""
        predictions = np.full(len(hashes), -1)
        is_held_out = np.isin(hashes, self.held_out_hashes)
        predictions[is_held_out] = self.predicted[np.searchsorted(self.held_out_hashes, hashes[is_held_out])]
        return predictions
