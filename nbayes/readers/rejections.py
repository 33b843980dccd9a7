"""Rejected rows and skipped lines: recording and reporting them, and enforcing `max_rejected`."""

import os
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain, islice
from typing import BinaryIO

import msgspec

from nbayes import storage
from nbayes.errors import DataError, ModelError
from nbayes.messages import format_setting
from nbayes.readers.splits import InputFile
from nbayes.schema.batch import Batch
from nbayes.storage import EVERYONE, ReadPermissions
from nbayes.storage.reserved_names import REJECTED_SUFFIX

EXAMPLE_COUNT = 3


class Rejection(msgspec.Struct, frozen=True, omit_defaults=True):
    file: str
    line: int  # 0 for a whole file
    reason: str
    skipped: bool = False  # The line is not a row, so it has no output row and max_rejected ignores it.

    def __str__(self) -> str:
        location = f"{self.file}, line {self.line}" if self.line else self.file
        return f"{location}: skipped, {self.reason}" if self.skipped else f"{location}: {self.reason}"


class RejectionFile(
    msgspec.Struct, frozen=True, rename={"rejected_count": "count", "line_offset": "lines_before"}
):
    """A stored list of rejected rows and skipped lines, numbered from the start of their split."""

    path: str
    rejected_count: int  # of rejected rows
    line_offset: int = 0
    skipped: int | msgspec.UnsetType = msgspec.UNSET  # not encoded if unset, so older checksums still match

    @property
    def skipped_count(self) -> int:
        return self.skipped or 0

    def with_line_offset(self, line_offset: int) -> "RejectionFile":
        return msgspec.structs.replace(self, line_offset=line_offset)

    def __iter__(self) -> Iterator[Rejection]:
        return iter_rejections([self])

    def read_entries(self) -> Iterator[Rejection]:
        """Yield the rejected rows and the skipped lines. Raises `ModelError` if any is missing."""
        decoder = msgspec.json.Decoder(Rejection)
        counts = Counter[bool]()  # by `skipped`
        with suppress(FileNotFoundError, ValueError), storage.open(self.path) as stream:
            for entry in map(decoder.decode, stream):
                counts[entry.skipped] += 1
                yield msgspec.structs.replace(entry, line=entry.line + self.line_offset)
        if counts[False] != self.rejected_count or counts[True] < self.skipped_count:
            skipped = f" and {self.skipped_count:,} skipped lines" if self.skipped_count else ""
            raise ModelError(
                f"{self.path} is corrupt: it should list {self.rejected_count:,} rejected rows{skipped}."
            )


class RejectionLog(ExitStack):
    """Writes the rejected rows and skipped lines of a split's `files`. Its file is created on first use."""

    def __init__(self, directory: str, files: Sequence[InputFile]) -> None:
        super().__init__()
        self._path = storage.make_unique_path(directory, ".rejected")
        self._files = files
        self._stream: BinaryIO | None = None
        self._rejected_count = 0
        self._skipped_count = 0

    def add(self, batch: Batch) -> None:
        entries = [
            (int(batch.file_indices[row]), int(batch.line_numbers[row]), reason, row in batch.summary_rows)
            for row, reason in sorted((batch.rejected | batch.summary_rows).items())
        ]
        entries += [(*line, True) for line in batch.skipped_lines]
        if entries:
            self._stream = self._stream or self.enter_context(storage.create(self._path))
            rejections = [
                Rejection(self._files[file_index].name, line, reason, skipped)
                for file_index, line, reason, skipped in sorted(entries, key=lambda entry: entry[:2])
            ]
            self._stream.write(msgspec.json.Encoder().encode_lines(rejections))
            self._rejected_count += len(batch.rejected)
            self._skipped_count += len(entries) - len(batch.rejected)

    @property
    def written_files(self) -> list[RejectionFile]:
        """The file that was written, or no file."""
        skipped = self._skipped_count or msgspec.UNSET
        return [RejectionFile(self._path, self._rejected_count, skipped=skipped)] if self._stream else []


def iter_rejections(
    files: Iterable[RejectionFile], excluded_names: Collection[str] = ()
) -> Iterator[Rejection]:
    """Yield the rejected rows, except those of the input files in `excluded_names`."""
    return (entry for entry in iter_rejection_entries(files, excluded_names) if not entry.skipped)


def iter_rejection_entries(
    files: Iterable[RejectionFile], excluded_names: Collection[str] = ()
) -> Iterator[Rejection]:
    """Yield the rejected rows and the skipped lines, except those of the input files in `excluded_names`."""
    return (entry for file in files for entry in file.read_entries() if entry.file not in excluded_names)


def describe_skipped_lines(count: int) -> str:
    return "1 line that is not a row" if count == 1 else f"{count:,} lines that are not rows"


def write_rejections(
    path: str, rejections: Iterable[Rejection], permissions: ReadPermissions = EVERYONE
) -> None:
    with storage.create(storage.resolve_links(path), permissions=permissions) as stream:
        stream.writelines(msgspec.json.encode(rejection) + b"\n" for rejection in rejections)


def report_rejections(rejections: Iterator[Rejection], path: str | None, permissions: ReadPermissions) -> str:
    """Write `rejections` to `path`, and return the end of a message: the first few, and that path.

    If `path` is None, they go to a private temporary file, unless the message shows them all.
    """
    head = list(islice(rejections, EXAMPLE_COUNT + 1))
    examples = "".join(f"\n  {rejection}" for rejection in head[:EXAMPLE_COUNT])
    if path is None:
        if len(head) <= EXAMPLE_COUNT:
            return examples
        descriptor, path = tempfile.mkstemp(REJECTED_SUFFIX, "nbayes-")
        os.close(descriptor)
    write_rejections(path, chain(head, rejections), permissions)
    return f"{examples}\nThey are all listed in {path}"


def format_rejection_limit_message(rejected_count: int, row_count: int, max_rejected: float) -> str:
    return (
        f"{rejected_count:,} of {row_count:,} rows were rejected, "
        f"and {format_setting('max_rejected')} allows {max_rejected * 100:g}%"
    )


def validate_rejection_rate(
    files: Sequence[RejectionFile],
    row_count: int,
    max_rejected: float,
    path: str | None,
    permissions: ReadPermissions,
) -> None:
    """Raise `DataError` if the rejected fraction exceeds `max_rejected`, after listing the rows at `path`."""
    rejected_count = sum(file.rejected_count for file in files)
    if rejected_count > max_rejected * row_count:
        message = format_rejection_limit_message(rejected_count, row_count, max_rejected)
        raise DataError(f"{message}:{report_rejections(iter_rejections(files), path, permissions)}")
