"""Seeded `label<TAB>text` files whose words follow Zipf's law."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.harness import MB, WORK_DIRECTORY, get_or_create
from nbayes.native.strings import StringArray

TOPICAL_FRACTION = 0.1  # of a document's words, which its class shifts to other ranks
WORDS_PER_BATCH = 1 << 20
# The first code point of each script, and its number of letters.
ALPHABETS = {"latin": (0x61, 26), "cyrillic": (0x430, 32), "chinese": (0x4E00, 5000)}


@dataclass(frozen=True)
class ZipfDataset:
    byte_count: int
    seed: int = 0  # of the documents; datasets that differ only in size and seed share a vocabulary
    class_count: int = 20
    term_count: int = 2_000_000
    mean_word_count: int = 75  # per document
    script: str = "latin"
    exponent: float = 1.0

    def get_path(self) -> Path:
        """Return the path of the dataset's file, which is written on first use."""
        shape = f"{self.class_count}c-{self.term_count}t-{self.mean_word_count}w-{self.exponent:g}"
        name = f"{self.script}-{shape}-{self.byte_count / MB:g}MB-{self.seed}.tsv"
        return get_or_create(WORK_DIRECTORY / name, self._write_file)

    def _write_file(self, path: Path) -> None:
        vocabulary = self._generate_vocabulary()
        rng = np.random.default_rng([1, self.seed])
        with path.open("wb") as file:
            while file.tell() < self.byte_count:
                lines = self._generate_lines(vocabulary, rng)
                last_offset = min(self.byte_count - file.tell(), len(lines)) - 1
                file.write(lines[: lines.find(b"\n", last_offset) + 1])

    def _generate_vocabulary(self) -> StringArray:
        """Return each word with its space, then each label with its tab. Rarer words are longer."""
        rng = np.random.default_rng(0)
        first_letter, letter_count = ALPHABETS[self.script]
        space_count = 0 if self.script == "chinese" else 1
        lengths = 2 + 1.1 * np.log10(np.arange(self.term_count) + 1) + rng.normal(size=self.term_count)
        lengths = (lengths if space_count else lengths / 3).round().clip(1 + space_count, 14).astype(np.int64)
        character_count = int((lengths + space_count).sum())
        characters = rng.integers(first_letter, first_letter + letter_count, character_count, np.uint16)
        if space_count:
            characters[np.cumsum(lengths + 1) - 1] = ord(" ")
        data = np.frombuffer(characters.tobytes().decode("utf-16-le").encode(), np.uint8)
        words = StringArray.from_lengths(data, lengths * len(chr(first_letter).encode()) + space_count)
        labels = StringArray.from_list(f"\nc{label}\t" for label in range(self.class_count))
        return StringArray.concatenate([words, labels])

    def _generate_lines(self, vocabulary: StringArray, rng: np.random.Generator) -> bytes:
        lengths = rng.poisson(self.mean_word_count - 1, WORDS_PER_BATCH // self.mean_word_count + 1) + 1
        labels = rng.integers(0, self.class_count, len(lengths))
        # Inverse transform sampling of a truncated power law.
        quantiles = rng.random(lengths.sum())
        power = 1 - self.exponent
        ranks = (
            ((self.term_count**power - 1) * quantiles + 1) ** (1 / power)
            if power
            else self.term_count**quantiles
        )
        shifts = np.repeat(labels * 97, lengths) * (rng.random(len(ranks)) < TOPICAL_FRACTION)
        words = (ranks.astype(np.int64) - 1 + shifts) % self.term_count
        tokens = vocabulary[np.insert(words, np.cumsum(lengths) - lengths, self.term_count + labels)].pack()
        return (tokens.data[1 : tokens.ends[-1]].tobytes() + b"\n").replace(b" \n", b"\n")


DEFAULT_DATASET = ZipfDataset(100 * MB)
