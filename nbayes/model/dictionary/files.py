"""The names and paths of a dictionary's files."""

import msgspec
import numpy as np

from nbayes.storage.blocks import read_into_memory

PARAMETERS_FILE = "parameters"
VOCABULARY_FILE = "vocabulary"

PreloadedFiles = dict[str, np.ndarray]  # path → the file's bytes


class DictionaryFiles(msgspec.Struct, frozen=True):
    parameters: str
    vocabulary: str
    shards: tuple[str, ...]

    @property
    def paths(self) -> tuple[str, ...]:
        return self.parameters, self.vocabulary, *self.shards

    def preload(self) -> PreloadedFiles:
        """Return the content of every file, read into memory."""
        return {path: read_into_memory(path) for path in self.paths}

    @classmethod
    def from_directory(cls, directory: str, shard_count: int) -> "DictionaryFiles":
        return cls(
            parameters=f"{directory}/{PARAMETERS_FILE}",
            vocabulary=f"{directory}/{VOCABULARY_FILE}",
            shards=tuple(f"{directory}/{format_shard_name(index)}" for index in range(shard_count)),
        )


def format_shard_name(index: int) -> str:
    return f"shard-{index:04}"
