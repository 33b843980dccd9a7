"""Cross-validation and the served dictionary are two implementations of the same scores."""

import numpy as np
import pytest

from nbayes.counts import segments
from nbayes.counts.matrix import Addend, sum_counts
from nbayes.model.dictionary.shard import SPARSE_ENTRY
from nbayes.model.methods.base import Hyperparameters
from nbayes.model.methods.ensemble import get_components
from nbayes.storage.blocks import BlockFile
from nbayes.tuning import cross_validation, tuner
from nbayes.tuning.auto import AutoTuner
from nbayes.tuning.components import ComponentTrainer
from nbayes.tuning.ensemble_weights import compute_softmax
from nbayes.tuning.examples import compute_sample_weights
from nbayes.tuning.holdout import count_sample
from nbayes.tuning.textbook import build_held_out_dictionary


class FoldComparison:
    """Scores one fold by cross-validation, and with a dictionary that is built without the fold's rows."""

    def __init__(self, statistics, sample, settings, numeric_counts):
        self.trainer = ComponentTrainer(
            statistics=statistics,
            sample=sample,
            sample_weights=compute_sample_weights(sample, statistics),
            settings=settings,
            numeric_counts=numeric_counts,
        )
        self.fold = self.trainer.create_fold(np.flatnonzero(sample.is_held_out))
        self.held_out = sample[self.fold.rows]
        self.held_out_counts = count_sample(self.held_out, statistics)
        self.statistics = statistics.replace_numeric_counts(self.trainer.bins.count_matrix)
        names = [component.name for component in get_components(self.trainer.statistics.spec)]
        # Every weight is positive and distinct, so that a missing or swapped component shows.
        self.component_weights = dict(zip(names, np.linspace(0.1, 0.5, len(names)).tolist(), strict=True))
        self.column_weights = [1.7, 0.4] if statistics.spec.by_column else []

    def compute_cross_validated_probabilities(self, segment_paths, resources):
        self.trainer.cross_validate([self.fold], segment_paths, resources)
        weights = np.outer([*self.column_weights, 1], list(self.component_weights.values())).ravel()
        return compute_softmax(np.einsum("krc,k->rc", self.fold.scores, weights))[0]

    def compute_served_probabilities(self, segment_paths, resources):
        path = f"{resources.scratch_directory}/fold.tuned"
        self.build_fold_ensemble().write(path)
        dictionary = build_held_out_dictionary(
            statistics=self.statistics.subtract_rows(self.held_out),
            held_out_counts=self.held_out_counts,
            hyperparameters=Hyperparameters("auto", 1.0, "empirical", tuple(self.trainer.bins.edges), path),
            segment_paths=segment_paths,
            resources=resources,
        )
        return dictionary.compute_probabilities(self.held_out.rows)

    def build_fold_ensemble(self):
        char_ngram_counts = self.trainer.char_ngram_counts
        if len(char_ngram_counts):
            fold_counts = self.fold.held_out_counts
            fold_counts = fold_counts[fold_counts.groups == char_ngram_counts.groups[0]]
            char_ngram_counts = sum_counts([Addend(char_ngram_counts), Addend(fold_counts, -1)])
        return self.trainer.build_ensemble(
            component_weights=self.component_weights,
            column_weights=self.column_weights,
            regression_weights={
                name: regression.fit(self.held_out.hashes).fold_weights
                for name, regression in self.trainer.regressions.items()
            },
            bin_counts=self.fold.bin_counts,
            char_ngram_counts=char_ngram_counts,
            gaussians=self.trainer.fit_gaussians(self.fold.rows) if len(self.trainer.bins) else None,
        )


@pytest.mark.parametrize("alpha", [None, 2.0])
@pytest.mark.parametrize(
    "columns", [("text",), ("colour", "size"), ("text", "colour", "size"), ("text", "title", "size")]
)
def test_fold_scores_match_dictionary_built_without_fold(
    train_model, write_rows, generate_rows, monkeypatch, columns, alpha
):
    results = []

    class ComparingTuner(AutoTuner):
        """Runs a `FoldComparison` on the counts that the pipeline gives to the tuner."""

        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.comparison = FoldComparison(*arguments)
            self.required_terms = np.union1d(self.required_terms, self.comparison.held_out_counts.hashes)

        def fit(self, segment_paths, full_data, resources):
            expected = self.comparison.compute_cross_validated_probabilities(segment_paths, resources)
            served = self.comparison.compute_served_probabilities(segment_paths, resources)
            has_known_terms = self.comparison.fold.known_counts > 0
            results.append((expected[has_known_terms], served[has_known_terms]))
            return super().fit(segment_paths, full_data, resources)

    monkeypatch.setattr(tuner, "AutoTuner", ComparingTuner)
    for module in (segments, cross_validation):
        monkeypatch.setattr(module, "CHUNK_ENTRIES", 500)  # so that the counts arrive in several hash ranges
    rows = generate_rows(1500, columns=columns)
    train_model(write_rows(rows + rows[:300]), alpha=alpha)

    [(expected, served)] = results
    assert len(expected) > 200
    assert served.argmax(axis=1).tolist() == expected.argmax(axis=1).tolist()
    assert served == pytest.approx(expected, abs=1e-3)


def test_entry_count_includes_bin_weights_of_unseen_classes(train_model, write_rows):
    model = train_model(write_rows([{"size": row / 7, "label": f"k{row // 50}"} for row in range(400)]))

    blocks = list(BlockFile(model.version.dictionary_files.shards[0]))
    stored_count = sum(
        block["dense"].size + block["sparse"].nbytes // SPARSE_ENTRY.itemsize for block in blocks
    )
    assert model.manifest.entry_count == stored_count == 8 * model.manifest.term_count
