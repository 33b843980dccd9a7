"""Reading files that are whole documents or mail, many to a batch, labelled by their directories."""

import io
import posixpath
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from nbayes import storage
from nbayes.errors import FileErrors, attach_file_name, collect_file_errors
from nbayes.native.strings import StringArray
from nbayes.readers.file_access import open_input_file, read_input_file
from nbayes.readers.formats import mail
from nbayes.readers.formats.scanning import INVALID_UTF8_REASON, find_invalid_utf8
from nbayes.readers.formats.streams import (
    BLOCK_BYTES,
    detect_compression,
    make_record_size_error,
    read_chunks,
    transcode_to_utf8,
)
from nbayes.readers.raw_batch import RawBatch
from nbayes.readers.splits import InputFile, ReadOptions, Split
from nbayes.schema.definition import MAX_RECORD_BYTES
from nbayes.schema.values import replace_cells

MAILDIR_SUBDIRECTORIES = ("cur", "new")
# Threads that all make short system calls contend for the GIL, so only one reads a batch at a time.
_LOCAL_READ_LOCK = threading.Lock()


class Document(NamedTuple):
    file_index: int  # in its split
    label: str
    line: int  # 0 for a whole file
    size: int  # approximate bytes on disk
    cells: tuple[bytes, ...]


def read_documents(
    split: Split, file_indices: Sequence[int], file_errors: FileErrors
) -> Iterator[tuple[RawBatch, int, int]]:
    """Yield batches from the files at `file_indices`, each with its last file's index and its size in bytes.

    The files must have the same format.
    """
    documents = _iter_split_documents(split, file_indices, file_errors)
    lock = _LOCAL_READ_LOCK if storage.is_local(split.files[file_indices[0]].path) else nullcontext()
    while True:
        batch = []
        size = 0
        with lock:
            for document in documents:
                batch.append(document)
                if (size := size + document.size) >= BLOCK_BYTES:
                    break
        if not batch:
            return
        yield make_document_batch(batch, split.read_options[file_indices[0]]), batch[-1].file_index, size


def _iter_split_documents(
    split: Split, file_indices: Sequence[int], file_errors: FileErrors
) -> Iterator[Document]:
    for index in file_indices:
        file = split.files[index]
        options = split.read_options[index]
        with collect_file_errors(file_errors), attach_file_name(file.name):
            if file.size > BLOCK_BYTES:
                with open_input_file(file) as stream:
                    yield from iter_documents(read_chunks(stream, options), options, file, index)
            elif detect_compression(content := read_input_file(file), options):
                yield from iter_documents(read_chunks(io.BytesIO(content), options), options, file, index)
            else:
                yield from iter_documents([content], options, file, index)


def iter_documents(
    chunks: Iterable[bytes], options: ReadOptions, file: InputFile | None = None, file_index: int = 0
) -> Iterator[Document]:
    """Yield `chunks` as one document, or as the unscored messages of an mbox. A pipe has no `file`."""
    label = (
        get_label_from_path(file, options.has_class_subdirectories, options.format == "mail") if file else ""
    )
    if options.format == "mail":
        mbox_label = _get_mbox_label(file) if file and not options.has_class_subdirectories else label
        for offset, line, message in mail.iter_messages(chunks):
            if not line or not file or offset >= file.scored_bytes:
                cells = mail.parse_message(message, options.encoding)
                yield Document(file_index, mbox_label if line else label, line, len(message), cells)
        return
    text_chunks = []
    size = 0
    for chunk in transcode_to_utf8(iter(chunks), options):
        text_chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_RECORD_BYTES:
            raise make_record_size_error()
    yield Document(file_index, label, 0, size, (b"".join(text_chunks),))


def make_document_batch(documents: Sequence[Document], options: ReadOptions) -> RawBatch:
    """Return a batch with one row for each of `documents`. Those that aren't UTF-8 are rejected."""
    file_indices, labels, lines, _, rows = zip(*documents, strict=True)
    names = mail.COLUMNS if options.format == "mail" else ("text",)
    columns = {
        name: StringArray.from_lengths(np.frombuffer(b"".join(cells), np.uint8), np.array([*map(len, cells)]))
        for name, cells in zip(names, zip(*rows, strict=True), strict=True)
    }
    texts = columns["text"]
    if invalid_rows := find_invalid_utf8(texts):
        replacements = StringArray.from_list(texts[invalid_rows].to_list())
        columns["text"] = replace_cells(texts, invalid_rows, replacements)
    return RawBatch(
        format=options.format or "folders",
        names=("label", *names),
        columns={"label": StringArray.from_list(labels), **columns},
        line_numbers=np.array(lines, np.int64),
        lines_read=0,
        rejected={
            row: f"line {_find_invalid_line(rows[row][0])} is {INVALID_UTF8_REASON}" for row in invalid_rows
        },
        records=columns["text"],
        file_indices=np.array(file_indices),
        non_feature_columns={"message-id"},
    )


def get_label_from_path(file: InputFile, is_nested: bool, is_mail: bool) -> str:
    """Return a document's class: the directories of its relative path.

    If there are none, and class directories aren't nested in the input directory, it is its parent's name.
    """
    directories = [name for name in file.relative_path.split("/")[:-1] if "=" not in name[1:]]
    if "/" not in file.relative_path and not is_nested:
        directories = [posixpath.basename(posixpath.dirname(file.name))]
    if not is_mail:
        return "/".join(directories)
    if directories and directories[-1] in MAILDIR_SUBDIRECTORIES:
        directories = directories[:-1] or ["INBOX"]
    return "/".join(name.removeprefix(".").removesuffix(".mbox").removesuffix(".sbd") for name in directories)


def _get_mbox_label(file: InputFile) -> str:
    """Return the class of an mbox file that has no class directory, such as spam.mbox beside ham.mbox."""
    directory, name = posixpath.split(file.name)
    return (posixpath.basename(directory) if name == "mbox" else name).split(".")[0]


def _find_invalid_line(document: bytes) -> int:
    try:
        document.decode()
    except UnicodeDecodeError as error:
        document = document[: error.start]
    return document.count(b"\n") + 1
