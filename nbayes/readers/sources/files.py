"""The data source for files: paths, directories and globs, on any file system."""

from collections.abc import Iterable, Iterator, Sequence

import xxhash

from nbayes import storage
from nbayes.errors import FileErrors
from nbayes.readers import file_reader, partitioning
from nbayes.readers.data_source import DataSource
from nbayes.readers.discovery import discover_files, get_pattern_root
from nbayes.readers.file_access import open_input_file
from nbayes.readers.formats.streams import BLOCK_BYTES, read_chunks, read_chunks_between
from nbayes.readers.splits import InputFile, ReadOptions
from nbayes.runtime import progress
from nbayes.storage import ReadPermissions, local


class FileSource(DataSource):
    """The files that `patterns` match. Those in a Delta table are filtered by the table's log."""

    plan_partitions = staticmethod(partitioning.plan_partitions)
    read_batches = staticmethod(file_reader.read_file_batches)

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns  # Relative ones stay relative, as they determine the files' names.
        self.description = ", ".join(patterns)

    @property
    def patterns(self) -> list[str]:
        return list(map(storage.make_absolute, self._patterns))

    def list_files(self, file_errors: FileErrors = None, *, missing_ok: bool = False) -> list[InputFile]:
        patterns = self._patterns
        if missing_ok:
            patterns = [pattern for pattern in self.patterns if storage.exists(get_pattern_root(pattern))]
        return discover_files(patterns, file_errors)

    def get_permissions(self, files: Sequence[InputFile], destination: str) -> ReadPermissions:
        return storage.get_effective_permissions({file.path: file.permissions for file in files}, destination)

    def get_file_id(self, file: InputFile) -> str | None:
        if storage.is_local(file.path):
            return local.get_file_id(file.path)
        if storage.is_object_store(file.path) or not file.change_token:
            return None
        return file.change_token.partition("-")[0]  # On HDFS, it starts with the NameNode's `fileId`.

    def compute_checksums(self, file: InputFile, sizes: Sequence[int], decompress: bool) -> list[str]:
        with open_input_file(file) as stream:
            if decompress:
                chunks = read_chunks(stream, ReadOptions())
            else:
                chunks = read_chunks_between(stream, 0, file.size, BLOCK_BYTES)
            return list(_hash_prefixes(chunks, sizes, include_total=decompress))


def _hash_prefixes(chunks: Iterable[bytes], sizes: Sequence[int], include_total: bool) -> Iterator[str]:
    hasher = xxhash.xxh3_128()
    remaining_sizes = list(reversed(sizes))
    offset = 0
    for chunk in chunks:
        view = memoryview(chunk)
        while remaining_sizes and (length := remaining_sizes[-1] - offset) <= len(view):
            hasher.update(view[:length])
            view = view[length:]
            offset = remaining_sizes.pop()
            yield hasher.hexdigest()
        hasher.update(view)
        offset += len(view)
        progress.advance(len(chunk))
    if include_total or offset in remaining_sizes:
        yield hasher.hexdigest()
