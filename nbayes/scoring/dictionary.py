"""`Dictionary`: loads a model's vocabulary and shards, and scores rows against all of them."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from nbayes.errors import ModelError
from nbayes.model.dictionary.files import DictionaryFiles, PreloadedFiles
from nbayes.model.dictionary.joining import count_joinable_shards, join_shards
from nbayes.model.dictionary.shard import Shard
from nbayes.model.dictionary.term_index import TermIndex
from nbayes.model.parameters import Parameters
from nbayes.runtime.parallel import map_ordered
from nbayes.schema.batch import Rows
from nbayes.scoring.encoding import EncodedRows, encode_rows
from nbayes.scoring.postprocessing import PostProcessor
from nbayes.scoring.scorer import ScoredRows, ShardScorer
from nbayes.storage.blocks import BlockFile

UNLIMITED_MEMORY_BYTES = 1 << 60


class Dictionary:
    """Scores rows, once `load` is called. The vocabulary and the shards each get half of `memory_bytes`."""

    def __init__(
        self,
        files: DictionaryFiles,
        memory_bytes: int = UNLIMITED_MEMORY_BYTES,
        thread_count: int = 1,
        preloaded: PreloadedFiles | None = None,
    ) -> None:
        """Read the parameters. Files that aren't preloaded are memory-mapped, and must not change."""
        self._files = files
        self._budget_bytes = memory_bytes // 2
        self._thread_count = thread_count
        self._preloaded = preloaded or {}
        parameters_file = BlockFile(files.parameters, self._preloaded.get(files.parameters))
        self._build_id = parameters_file.meta["build"]
        self.parameters = Parameters.read(parameters_file)
        self.post_processor = PostProcessor(self.parameters.labels, self.parameters.decision_policy)

    def load(self, *, vocabulary: bool = True) -> "Dictionary":
        """Load the shards and return self. Without the `vocabulary`, only encoded rows can be scored."""
        thread_count = self._thread_count
        files = list(map(self._open_file, self._files.shards))
        if 1 < len(files) <= self.count_joinable_shards():
            files = [join_shards(files, thread_count)]
        loaders: list[Callable[[], Any]] = [
            partial(Shard, file, self._budget_bytes // len(files), thread_count) for file in files
        ]
        if vocabulary:
            vocabulary_file = self._open_file(self._files.vocabulary)
            loaders.append(partial(TermIndex, vocabulary_file, self._budget_bytes, thread_count))
        loaded = list(map_ordered(operator.call, loaders, thread_count))
        if vocabulary:
            self.term_index: TermIndex = loaded.pop()
        scorer_bytes = self._budget_bytes // 4 // thread_count
        self.scorers = [ShardScorer(self.parameters, shard, scorer_bytes) for shard in loaded]
        return self

    def count_joinable_shards(self) -> int:
        """Return how many of the shards fit the memory budget once they are joined."""
        files = list(map(self._open_file, self._files.shards))
        term_count = sum(info.tag for info in files[0].blocks)
        return count_joinable_shards([file.size for file in files], term_count, self._budget_bytes)

    def fits_in_memory(self) -> bool:
        """Return whether the vocabulary and any one shard can be loaded whole."""
        return all(
            Shard.fits_in_memory(self._open_file(path), self._budget_bytes) for path in self._files.shards
        ) and TermIndex.fits_in_memory(self._open_file(self._files.vocabulary), self._budget_bytes)

    def encode(self, rows: Rows, explain: bool = False) -> EncodedRows:
        """Return `rows` with their terms looked up in the vocabulary."""
        return encode_rows(rows, self.parameters, self.term_index, explain)

    def score(
        self,
        rows: Rows | EncodedRows,
        top: int = 1,
        explain: bool = False,
        post_processor: PostProcessor | None = None,
    ) -> ScoredRows:
        """Return each row's `top` classes over all loaded shards, by default under the stored policy."""
        top = max(top, 2) if explain else top
        encoded = rows if isinstance(rows, EncodedRows) else self.encode(rows, explain)
        results = (
            scorer.score(encoded, post_processor or self.post_processor, top, explain)
            for scorer in self.scorers
        )
        return reduce(lambda left, right: left.combine(right, top), results)

    def compute_log_probabilities(self, rows: Rows) -> np.ndarray:
        """Return the calibrated log probabilities, of shape (n_rows, n_classes)."""
        encoded = self.encode(rows)
        scores = np.empty((len(rows), len(self.parameters.labels)))
        for scorer in self.scorers:
            for chunk, padded_scores in scorer.iter_score_chunks(encoded):
                scores[chunk, scorer.classes] = padded_scores[:, : len(scorer.classes)]
        return self.post_processor.compute_log_probabilities(scores, encoded.known_counts)

    def compute_probabilities(self, rows: Rows) -> np.ndarray:
        """Return the calibrated probabilities, of shape (n_rows, n_classes)."""
        return np.exp(self.compute_log_probabilities(rows))

    def _open_file(self, path: str) -> BlockFile:
        file = BlockFile(path, self._preloaded.get(path))
        if file.meta.get("build") != self._build_id:
            raise ModelError(f"{path} is damaged: it belongs to another model.")
        return file
