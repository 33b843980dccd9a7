"""A cache of each partition's counts, so that retraining reads only new files."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

import msgspec

from nbayes import storage
from nbayes.counts.split_counter import SplitCounts
from nbayes.errors import ModelError
from nbayes.messages import get_logger
from nbayes.readers.rejections import iter_rejections
from nbayes.readers.splits import compute_digest
from nbayes.storage.blocks import BlockFile

log = get_logger(__name__)

# Part of every cache key. Increment it when a file would yield other rows, labels or keys than it did before.
PARSER_VERSION = 2


class CacheRecord(SplitCounts):
    checksum: str | None = None  # None in the records of release 0.2.0


class CountCache:
    """A model's counts/ directory. A key's record is written after its files, and deleted before them."""

    def __init__(self, model_directory: str) -> None:
        self._directory = f"{model_directory}/counts"

    def list_keys(self) -> set[str]:
        return {name.removesuffix(".json") for name in self._list_names() if name.endswith(".json")}

    def get(self, keys: Iterable[str]) -> list[SplitCounts]:
        """Return the entries of `keys`, in order. Raise ModelError if one is missing or corrupt."""
        return storage.map_files(self._read_entry, [f"{self._directory}/{key}.json" for key in keys])

    def put(self, entries: Mapping[str, SplitCounts], permissions: storage.ReadPermissions) -> None:
        """Store `entries` by key, moving their files in. If two jobs store a key, the first one wins."""
        names = {
            path: f"{key}.{storage.get_name(path)}"
            for key, entry in entries.items()
            for path in _list_paths(entry)
        }
        if names:
            paths_by_name = {name: path for path, name in names.items()}
            storage.move_into(self._directory, paths_by_name, permissions, durable=False)
        entries_by_path = {
            f"{self._directory}/{key}.json": _map_paths(entry, names.__getitem__)
            for key, entry in entries.items()
        }

        def write_record(path: str) -> None:
            entry = entries_by_path[path]
            checksum = compute_digest(entry.row_statistics, entry.segments)
            record = CacheRecord(entry.row_statistics, entry.segments, checksum)
            try:
                storage.write_json(path, record, overwrite=False, permissions=permissions)
            except FileExistsError:
                for name in _list_paths(entry):
                    storage.remove(f"{self._directory}/{name}")

        storage.map_files(write_record, list(entries_by_path))

    def delete_corrupt_entries(self) -> None:
        """Verify every entry and delete the corrupt ones, so that their partitions are counted again."""
        for key in self.list_keys():
            try:
                (entry,) = self.get([key])
                for path in (*entry.row_statistics.sample_paths, *entry.segments):
                    BlockFile(path).verify()
                for _ in iter_rejections(entry.row_statistics.rejections):
                    pass
            except ModelError as error:
                log.warning("%s Its source will be counted again.", error)
                storage.remove(f"{self._directory}/{key}.json")

    def prune(self, required_keys: Collection[str], thorough: bool = True) -> int:
        """Delete all but the files of `required_keys`, and return how many. No other training may be running.

        With `thorough`, read each record, to also find the files that killed runs left under those keys.
        """
        names = self._list_names()
        required_names = set[str]()
        if thorough:
            for key in self.list_keys().intersection(required_keys):
                with suppress(ModelError):
                    paths = _list_paths(*self.get([key]))
                    required_names.update([f"{key}.json", *map(storage.get_name, paths)])
        else:
            required_names.update(name for name in names if name.partition(".")[0] in required_keys)
        stale_names = [name for name in names if name not in required_names]
        for name in sorted(stale_names, key=lambda name: not name.endswith(".json")):
            storage.remove(f"{self._directory}/{name}")
        return len(stale_names)

    def _list_names(self) -> list[str]:
        return [storage.get_name(child.path) for child in storage.list_directory(self._directory)]

    def _read_entry(self, path: str) -> SplitCounts:
        try:
            record = storage.read_json(path, CacheRecord)
        except FileNotFoundError:
            raise ModelError(f"{path} is missing.") from None
        if record.checksum not in (None, compute_digest(record.row_statistics, record.segments)):
            raise ModelError(f"{path} is damaged: it was changed after it was written.")
        return _map_paths(record, lambda name: f"{self._directory}/{name}")


def _list_paths(entry: SplitCounts) -> list[str]:
    statistics = entry.row_statistics
    return [*(file.path for file in statistics.rejections), *statistics.sample_paths, *entry.segments]


def _map_paths(entry: SplitCounts, convert: Callable[[str], str]) -> SplitCounts:
    """Return a copy of `entry` with `convert` applied to each of its paths."""
    statistics = entry.row_statistics
    statistics = msgspec.structs.replace(
        statistics,
        rejections=[msgspec.structs.replace(file, path=convert(file.path)) for file in statistics.rejections],
        sample_paths=list(map(convert, statistics.sample_paths)),
    )
    return SplitCounts(statistics, list(map(convert, entry.segments)))


def make_cache_key(permissions: storage.ReadPermissions, *values: object) -> str:
    """Return a digest of `values` and `permissions`, so that newly private data is recounted privately."""
    return compute_digest(PARSER_VERSION, *values, permissions)
