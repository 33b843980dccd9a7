"""The units of input: files, the partitions that counts are cached by, and the splits that mappers read."""

import codecs
from collections.abc import Sequence

import msgspec
import xxhash

from nbayes.config.settings import InputFormatName, Settings
from nbayes.errors import SettingError
from nbayes.readers.formats.registry import FORMAT_BY_EXTENSION
from nbayes.readers.paths import get_compression_from_name, get_extension
from nbayes.schema.column_names import normalize_column_name
from nbayes.schema.definition import Schema
from nbayes.storage import EVERYONE, ReadPermissions


class TableReference(msgspec.Struct, frozen=True, array_like=True):
    """A Delta table."""

    path: str
    id: str  # from its metadata, so a move or a copy keeps it


class InputFile(msgspec.Struct, frozen=True, array_like=True):
    """A file as a `DataSource` listed it. Versions store these, so the order of the fields is fixed."""

    path: str
    name: str  # as the user would write it; for row IDs and messages
    relative_path: str  # below the directory that the pattern matched; empty if it matched the file
    size: int
    modified: float
    change_token: str | None  # None for a staged copy, which can't change
    permissions: ReadPermissions = EVERYONE
    scored_bytes: int = 0  # in an inbox, the length of the prefix that an earlier run has scored
    deleted_rows: tuple[int, ...] = ()  # the indices in its Delta deletion vector
    table: TableReference | None = None  # the Delta table that it belongs to
    # In an inbox, the rows of a Parquet file that an earlier run has scored: start, end, start, end...
    scored_ranges: tuple[int, ...] = ()
    is_prefix_decompressed: bool = False  # whether `scored_bytes` counts decompressed bytes

    @property
    def content_identity(self) -> tuple[object, ...]:
        """A value that differs whenever the rows may, including by a Delta deletion vector."""
        return self.path, self.change_token, self.deleted_rows


class ReadOptions(
    msgspec.Struct,
    frozen=True,
    omit_defaults=True,
    rename={
        "header_names": "names",
        "has_class_subdirectories": "nested",
        "is_label_overrides": "corrections",
        "prefers_utf8": "or_utf8",
    },
):
    """How to read a file. What is unset is detected from its first bytes, identically by every mapper."""

    format: InputFormatName | None = None
    encoding: str | None = None
    header_names: tuple[str, ...] = ()  # A row that contains one of these is a header.
    has_class_subdirectories: bool = (
        False  # whether class directories are inside the directory that the pattern matched
    )
    is_label_overrides: bool = False  # whether its rows relabel the rows of other files, by key
    prefers_utf8: bool = False  # whether `encoding` applies only to a file that isn't valid UTF-8
    compression: str | None = None  # a codec that has no magic number
    columns: tuple[str, ...] = ()  # the column names, if the file has no header
    label: str = "label"  # the normalized label column, which a file with no header may lack


class Split(msgspec.Struct, frozen=True):
    """Part of one file, or all of several. A split with `start` above zero continues the one before it."""

    files: tuple[InputFile, ...]
    read_options: tuple[ReadOptions, ...]  # one for each file
    size: int  # bytes on disk
    start: int = 0  # in bytes, row groups or stripes, depending on the format
    end: int | None = None
    selection: str | None = None  # the path of its row statuses and overridden labels, if it has any

    @property
    def is_label_overrides(self) -> bool:
        return any(options.is_label_overrides for options in self.read_options)


class Partition(msgspec.Struct, frozen=True):
    """A file, or a stable bundle of small files: the unit by which counts are cached."""

    splits: tuple[Split, ...]

    @property
    def files(self) -> tuple[InputFile, ...]:
        return self.splits[0].files

    @property
    def key(self) -> str:
        """A digest of the files' change tokens and read options, independent of how they are split."""
        return compute_digest(
            [(file.path, file.relative_path, file.change_token, *file.deleted_rows) for file in self.files],
            self.splits[0].read_options,
        )


def get_read_options(name: str, settings: Settings, schema: Schema | None) -> ReadOptions:
    """Return the options for a file's `name` under `settings`. `schema` is the model's, at prediction."""
    format = settings.format
    columns = [settings.label or "label", "text", *settings.text]
    if schema:
        columns += [schema.label, *schema.features[:8]]
        if not format and schema.format == "positional" and get_extension(name) not in FORMAT_BY_EXTENSION:
            format = schema.format
    columns += [column.partition(".")[0] for column in columns]
    model_encoding = schema.encoding if schema else None
    return ReadOptions(
        format=format,
        encoding=_normalize_encoding(settings.encoding) if settings.encoding else model_encoding,
        header_names=tuple(sorted(set(map(normalize_column_name, columns)))),
        prefers_utf8=bool(model_encoding and not settings.encoding),
        compression=get_compression_from_name(name),
        columns=settings.columns or (schema.header if schema else ()),
        label=normalize_column_name(settings.label or (schema.label if schema else "label")),
    )


def _normalize_encoding(encoding: str) -> str:
    try:
        b"x".decode(encoding, "ignore")  # Unlike `lookup`, this raises for a codec that isn't for text.
        return codecs.lookup(encoding).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise SettingError(
            f"{encoding!r} is unknown. Try gbk or latin-1.", setting="encoding", value=encoding
        ) from None


def compute_digest(*values: object) -> str:
    """Return a 96-bit hash of the JSON encoding of `values`, in hexadecimal."""
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(values))[:24]


def compute_line_offsets(splits: Sequence[Split], lines_read: Sequence[int]) -> list[int]:
    """Return the number of lines of its file that precede each split."""
    offsets: list[int] = []
    for index, split in enumerate(splits):
        offsets.append(offsets[-1] + lines_read[index - 1] if split.start else 0)
    return offsets
