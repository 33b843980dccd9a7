"""Where results go, and the checks of whether nbayes may write there."""

import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO, Literal, NamedTuple, get_args

import msgspec

from nbayes import storage
from nbayes.config.settings import OutputFormat
from nbayes.errors import SettingError
from nbayes.readers.discovery import would_discover
from nbayes.readers.splits import InputFile
from nbayes.schema.definition import MAX_RECORD_BYTES
from nbayes.storage import ReadPermissions
from nbayes.storage.reserved_names import MODEL_ENTRIES, MODEL_MARKER, REJECTED_SUFFIX

STDOUT = "-"
FORMATS = get_args(OutputFormat)
SUCCESS_FILE = "_SUCCESS"
PART_NAME_PATTERN = re.compile(rf"part-\d{{5,}}\.({'|'.join(FORMATS)})")
SIGNATURE_SEARCH_BYTES = 1 << 18
# The column names of predictions or of label issues: in the first line or, in Parquet, in the footer.
SIGNATURES = {
    "jsonl": rb'\A\{"id":".*,("prediction":.*,"probability"|"given_label":.*,"margin"):',
    "csv": rb"\Aid,(?s:.*)(prediction,probability,.*note|given_label,margin,reasons)\n",
    "tsv": rb"\Aid\t(?s:.*)(prediction\tprobability\t.*note|given_label\tmargin\treasons)\n",
    "parquet": rb"(?s)\x02id.*(\x0aprediction.*\x0bprobability.*\x04note|\x0bgiven_label.*\x06margin)",
}

DestinationType = Literal["file", "directory", "stream"]


class ProtectedInput(NamedTuple):
    """Input that no output may replace, or be added to."""

    description: str  # for messages, such as "the training data"
    patterns: Sequence[str]  # absolute
    files: Sequence[InputFile] = ()


class Destination(msgspec.Struct, frozen=True):
    """Where output goes: one file, a directory of parts, or a stream."""

    path: str
    type: DestinationType
    format: str = "jsonl"

    @classmethod
    def for_file(cls, output: storage.Path, protected: Sequence[ProtectedInput] = ()) -> "Destination":
        """Return a validated destination for one file, which may also be a pipe or standard output."""
        path = STDOUT if os.fspath(output) == STDOUT else storage.make_absolute(output)
        destination_type = get_destination_type(output, default="file")
        if destination_type == "directory":
            raise SettingError(f"{output} is a directory. Name a file.")
        if destination_type == "file":
            validate_safe_to_write(path, protected)
        return cls(path, destination_type)

    @classmethod
    def for_predictions(cls, output: storage.Path, protected: Sequence[ProtectedInput] = ()) -> "Destination":
        """Return a validated destination for predictions, in the format that the extension names."""
        extension = _get_extension(output)
        destination_type = get_destination_type(output)
        format = extension if extension in FORMATS else "jsonl"
        if destination_type == "file" and extension not in FORMATS:
            extensions = ", ".join(f".{name}" for name in FORMATS)
            raise SettingError(
                f"{output}: the output must end in one of {extensions}, or in / for a directory."
            )
        if destination_type == "directory":
            path = storage.make_absolute(output)
            validate_safe_to_write(f"{path}/part-00000.{format}", protected)
            for name in _list_replaceable_parts(path):
                validate_safe_to_write(f"{path}/{name}", protected)
        else:
            path = cls.for_file(output, protected).path
        destination = cls(path, destination_type, format)
        if destination.rejections_path and storage.exists(destination.rejections_path):
            validate_safe_to_write(destination.rejections_path, protected)
        return destination

    @property
    def rejections_path(self) -> str | None:
        return None if self.type == "stream" else self.path + REJECTED_SUFFIX

    def validate_replaceable(self) -> None:
        """Raise SettingError if the path is a file that nbayes didn't write. Unattended runs call this."""
        info = storage.stat(self.path) if self.type == "file" else None
        if info and not _is_nbayes_output(info, self.format):
            raise SettingError(
                f"{self.path} doesn't hold predictions, so it won't be replaced. Name another path."
            )

    @contextmanager
    def open(self, permissions: ReadPermissions) -> Iterator[BinaryIO]:
        """Open for writing. A file is replaced atomically when the block ends, and symlinks are followed."""
        if self.type != "stream":
            with storage.create(
                storage.resolve_links(self.path), permissions=permissions, durable=True
            ) as file:
                yield file
        elif self.path == STDOUT or _is_stdout(self.path):
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        else:
            with open(self.path, "wb") as stream:
                yield stream

    def replace_parts(self, part_paths: Sequence[str], permissions: ReadPermissions) -> None:
        """Move these files into the directory, replacing the last run's parts, and then write _SUCCESS."""
        directory = storage.resolve_links(self.path)
        old_names = _list_replaceable_parts(directory)
        new_parts = {f"part-{index:05}.{self.format}": path for index, path in enumerate(part_paths)}
        storage.remove(f"{directory}/{SUCCESS_FILE}")
        storage.move_into(directory, new_parts, permissions, durable=True)
        storage.map_files(
            storage.remove, [f"{directory}/{name}" for name in old_names if name not in new_parts]
        )
        with storage.create(f"{directory}/{SUCCESS_FILE}", permissions=permissions, durable=True):
            pass


def get_destination_type(output: storage.Path, default: DestinationType = "directory") -> DestinationType:
    """Return the type of what exists at `output`, or else what its trailing slash or extension implies."""
    if os.fspath(output) == STDOUT:
        return "stream"
    path = storage.make_absolute(output)
    if info := storage.stat(path):
        if info.is_directory:
            return "directory"
        mode = os.stat(path).st_mode if storage.is_local(path) else stat.S_IFREG
        if stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or _is_stdout(path):
            return "stream"
        if not stat.S_ISREG(mode):
            raise SettingError(f"{output} is a block device or a socket. Name a file.")
        return "file"
    if os.fspath(output).endswith("/"):
        return "directory"
    return "file" if _get_extension(output) else default


def validate_safe_to_write(path: str, protected: Sequence[ProtectedInput]) -> None:
    """Raise SettingError if `path` is input, would be read as input, or is part of a model."""
    validate_outside_model(path)
    info = storage.stat(path)
    identity = storage.get_identity(path)
    for description, patterns, files in protected:
        # The name, size and modification time still identify a file once its project has been moved.
        if info and any(
            storage.get_identity(file.path) == identity or _get_metadata(file) == _get_metadata(info)
            for file in files
        ):
            raise SettingError(f"{path} is part of {description}, so it can't be the output too.")
        for pattern in patterns:
            if would_discover(pattern, path):
                raise SettingError(
                    f"{path} would be read as part of {description}, {pattern}. Put the output elsewhere."
                )
    storage.validate_writable(storage.resolve_links(path))


def validate_outside_model(path: str) -> None:
    """Raise SettingError for a path in a model's reserved entries, which training prunes and depends on."""
    for entry in storage.iter_ancestors(storage.resolve_links(path)):
        model = storage.get_parent(entry)
        if storage.get_name(entry).lower() in MODEL_ENTRIES and storage.exists(f"{model}/{MODEL_MARKER}"):
            raise SettingError(f"{path} is part of the model {model}. Name another path.")


def _list_replaceable_parts(directory: str) -> list[str]:
    """Return the names of the parts that nbayes wrote. Any other file that isn't hidden is an error."""
    files = {
        file.path: file
        for file in storage.list_directory(directory)
        if not storage.get_name(file.path).startswith(".")
    }
    names = list(map(storage.get_name, files))
    results = storage.map_files(lambda path: _is_replaceable_part(files[path]), list(files))
    if foreign_names := [name for name, is_part in zip(names, results, strict=True) if not is_part]:
        raise SettingError(
            f"{directory} holds files that nbayes can't tell it wrote, such as {foreign_names[-1]}. "
            "Name a new directory, or a file."
        )
    return [name for name in names if name != SUCCESS_FILE]


def _is_replaceable_part(file: storage.FileInfo) -> bool:
    if file.is_directory:
        return False
    if match := PART_NAME_PATTERN.fullmatch(storage.get_name(file.path)):
        return _is_nbayes_output(file, match[1])
    return file.path.endswith(SUCCESS_FILE) and not file.size


def _is_nbayes_output(file: storage.FileInfo, format: str) -> bool:
    """Return whether the file matches its format's signature, or is empty and so safe to replace."""
    with storage.open(file.path) as stream:
        stream.seek(max(0, file.size - SIGNATURE_SEARCH_BYTES) if format == "parquet" else 0)
        content = (
            stream.readline(MAX_RECORD_BYTES) if format == "jsonl" else stream.read(SIGNATURE_SEARCH_BYTES)
        )
    return not content or bool(re.search(SIGNATURES[format], content))


def _get_extension(output: storage.Path) -> str:
    return os.path.splitext(os.fspath(output).rstrip("/"))[1].lower().removeprefix(".")


def _get_metadata(file: InputFile | storage.FileInfo) -> tuple[str, int, float]:
    return storage.get_name(file.path), file.size, file.modified


def _is_stdout(path: str) -> bool:
    """Return whether `path` is an alias of /dev/stdout. Replacing its target would undo a shell's `>>`."""
    with suppress(OSError):
        return path.startswith(("/dev/", "/proc/")) and os.path.samestat(os.stat(path), os.fstat(1))
    return False
