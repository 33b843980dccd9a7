"""Choosing each file's read options, by probing a sample of those whose extension names no format."""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

import xxhash
from msgspec.structs import replace

from nbayes.config.settings import Settings
from nbayes.errors import DataError
from nbayes.readers.documents import get_label_from_path
from nbayes.readers.file_access import open_input_file
from nbayes.readers.file_reader import read_head
from nbayes.readers.formats import mail
from nbayes.readers.formats.layout import detect_layout
from nbayes.readers.formats.registry import DOCUMENT_FORMATS, FORMAT_BY_EXTENSION
from nbayes.readers.paths import get_compression_from_name, get_extension
from nbayes.readers.splits import InputFile, ReadOptions, get_read_options
from nbayes.schema.definition import Schema

TABLE_EXTENSIONS = {*FORMAT_BY_EXTENSION, ".tsv"}
PROBED_FILE_COUNT = 9


def detect_read_options(
    files: Sequence[InputFile], settings: Settings, schema: Schema | None, is_inbox: bool
) -> list[ReadOptions]:
    """Return each file's options. Files with no table extension are mail or documents if most probed are."""
    suffixes = [(get_extension(file.name), get_compression_from_name(file.name)) for file in files]
    options_by_suffix = {
        suffix: get_read_options(file.name, settings, schema)
        for suffix, file in dict(zip(suffixes, files, strict=True)).items()
    }
    options = [options_by_suffix[suffix] for suffix in suffixes]
    candidates = {
        index: files[index]
        for index, (extension, _) in enumerate(suffixes)
        if settings.format in DOCUMENT_FORMATS or not (options[index].format or extension in TABLE_EXTENSIONS)
    }
    labelled_files = [
        file
        for file in candidates.values()
        if not is_inbox and get_label_from_path(file, is_nested=True, is_mail=False)
    ]
    format = settings.format
    if candidates and not format:
        # A model of whole documents also reads a flat directory as documents, and doesn't parse mail.
        is_document_model = schema is not None and schema.format == "folders"
        in_directories = {index: file for index, file in candidates.items() if file.relative_path}
        population = in_directories.values() if is_document_model else labelled_files or candidates.values()
        content_types = Counter(
            _detect_content_type(file, get_read_options(file.name, settings, schema))
            for file in sample_files(population, PROBED_FILE_COUNT)
        )
        if 2 * content_types["mail"] > content_types.total() and not is_document_model:
            format = "mail"
        elif 2 * content_types["rows"] < content_types.total() and (is_document_model or labelled_files):
            format = "folders"
            candidates = in_directories
    if format in DOCUMENT_FORMATS:
        document_options = {
            suffix: replace(
                defaults, format=format, header_names=(), has_class_subdirectories=bool(labelled_files)
            )
            for suffix, defaults in options_by_suffix.items()
        }
        for index in candidates:
            options[index] = document_options[suffixes[index]]
    return options


def sample_files(files: Iterable[InputFile], count: int) -> list[InputFile]:
    """Return a bottom-k sample of `count` non-empty files, which adding a file rarely changes."""
    return heapq.nsmallest(
        count,
        (file for file in files if file.size),
        key=lambda file: (hash_name(file.relative_path or file.name.split("/")[-1]), file.name),
    )


def hash_name(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode(errors="surrogateescape"))


def _detect_content_type(file: InputFile, options: ReadOptions) -> Literal["mail", "rows", "document"]:
    try:
        with open_input_file(file) as stream:
            head = read_head(stream, options)
        if get_extension(file.name) in mail.EXTENSIONS or mail.is_mail(head):
            return "mail"
        if head.lstrip().startswith(b"<"):
            return "document"
        layout = detect_layout(head, file.name, options)
    except DataError:
        return "rows"  # The reader reports it.
    lines = [line.replace(b"\x01", b"\t") for line in head.split(b"\n") if line.strip()]
    labelled_count = sum(0 < line.find(b"\t") < 100 for line in lines)
    return "rows" if layout.format != "text" or labelled_count >= 0.8 * len(lines) else "document"
