"""What a file's path implies about its content: its extension, compression and Hive partition columns."""

import posixpath
from urllib.parse import unquote

COMPRESSION_EXTENSIONS = (".gz", ".bz2", ".zst", ".zstd", ".snappy", ".deflate")


def get_extension(name: str) -> str:
    """Return the last extension that isn't a compression's, such as `.csv` for `a.csv.gz`."""
    stem, extension = posixpath.splitext(name.lower())
    return posixpath.splitext(stem)[1] if extension in COMPRESSION_EXTENSIONS else extension


def get_compression_from_name(name: str) -> str | None:
    """Return the codec that `name` implies, if it is one that has no magic number."""
    name = name.lower()
    return name.rpartition(".")[2] if name.endswith((".snappy", ".deflate")) else None


def parse_hive_partitions(path: str) -> dict[str, str]:
    """Return the value of each column that has a `key=value` directory in `path`."""
    assignments = (name.partition("=") for name in path.split("/")[:-1] if "=" in name[1:])
    return {
        unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, _, value in assignments
    }
