"""A seeded copy of a test set with typing mistakes, like those in tickets and product titles."""

import gzip
import random
import re
import string
from pathlib import Path
from typing import IO

TYPO_RATE = 0.4  # among words of four letters or more


def open_binary(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def is_english(path: Path) -> bool:
    """Return whether the start of the file is mostly ASCII."""
    with open_binary(path) as file:
        prefix = file.read(100_000)
    return sum(byte > 127 for byte in prefix) < len(prefix) // 10


def write_with_typos(input_path: Path, output_path: Path, seed: int = 0) -> Path:
    """Copy a `label<TAB>text` file with typos in its text, and return `output_path`."""
    rng = random.Random(seed)

    def add_typo(match: re.Match[str]) -> str:
        word = match[0]
        if rng.random() >= TYPO_RATE:
            return word
        index = rng.randrange(1, len(word) - 1)
        letter = rng.choice(string.ascii_lowercase)
        deletion = word[:index] + word[index + 1 :]
        insertion = word[:index] + letter + word[index:]
        transposition = word[:index] + word[index + 1] + word[index] + word[index + 2 :]
        substitution = word[:index] + letter + word[index + 1 :]
        truncation = word[: rng.randrange(max(3, len(word) // 2), len(word))]
        return rng.choice([deletion, insertion, transposition, substitution, truncation])

    with open_binary(input_path) as file:
        rows = (line.decode().partition("\t") for line in file)
        lines = (label + tab + re.sub("[A-Za-z]{4,}", add_typo, text) for label, tab, text in rows)
        output_path.write_text("".join(lines), encoding="utf-8")
    return output_path
