"""Class directories, bundles, changing files and streams."""

import gzip
import io
import os

import pytest

from nbayes.config.settings import Settings
from nbayes.errors import InputChangedError
from nbayes.readers.sources.factory import create_source
from nbayes.readers.split_reader import read_split
from nbayes.readers.stream_reader import read_stream
from nbayes.runtime import progress
from nbayes.schema.definition import PLAIN_TEXT_SCHEMA, ColumnRequest

LABELLED_REQUEST = ColumnRequest(PLAIN_TEXT_SCHEMA, labelled=True)


def list_partitions(path, split_bytes=1 << 30):
    source = create_source(path)
    return source.plan_partitions(source.list_files(), Settings(), split_bytes)


def test_documents_are_labelled_by_their_directories(read_input, write_file, tmp_path):
    write_file("mail/ham/1.txt", "From: x\n\nhello\tthere")
    write_file("mail/spam/2.txt.gz", gzip.compress("buy".encode("utf-16")))
    write_file("mail/spam/3", b"fine\ncaf\xe9")
    write_file("mail/README", "About this")
    result = read_input(tmp_path / "mail")
    assert result.rows == [("", "About this"), ("ham", "From: x\n\nhello\tthere"), ("spam", "buy"), ("", "")]
    assert result.lines == [0] * 4
    assert result.rejected[0].startswith("line 2 is not valid")
    assert read_input(tmp_path / "mail/ham", model=result.schema).rows == [("", "From: x\n\nhello\tthere")]
    assert len(read_input(tmp_path / "mail/ham/1.txt", model=result.schema).rows) == 2
    assert read_input(tmp_path / "mail/ham", format="folders").rows[0][0] == "ham"


def test_directories_of_row_files_are_not_classes(read_input, write_file, tmp_path):
    write_file("logs/monday/part-00000", "a\tone\nb\ttwo\n")
    write_file("logs/host=x/part-00000", "a\tthree\n")
    assert read_input(tmp_path / "logs").rows == [("a", "three"), ("a", "one"), ("b", "two")]


def test_small_files_form_stable_bundles(write_file, tmp_path):
    for index in range(4000):
        write_file(f"docs/{index % 3}/{index}.txt", "some words")
    old_partitions = list_partitions(tmp_path / "docs")
    write_file("docs/1/new.txt", "more words")
    new_partitions = list_partitions(tmp_path / "docs")
    assert len(old_partitions) < 30
    assert (
        len({partition.key for partition in old_partitions} - {partition.key for partition in new_partitions})
        <= 1
    )
    assert all(
        len(list(read_split(partition.splits[0], LABELLED_REQUEST))) == 1 for partition in new_partitions
    )


def test_progress_adds_up_to_the_file_size(write_file):
    path = write_file("a.tsv", "a\tsome words\n" * 300_000)
    increments = []
    with progress.add_listener(increments.append):
        for split in list_partitions(path, 2 << 20)[0].splits:
            list(read_split(split, LABELLED_REQUEST))
    assert sum(increments) == path.stat().st_size
    assert max(increments) < 2 << 20


@pytest.mark.parametrize("change", [lambda path: path.write_bytes(b"\x1f\x8b cut"), os.remove])
def test_reader_rejects_a_file_changed_since_listing(write_file, change):
    path = write_file("a.tsv", "a\tone\n")
    [partition] = list_partitions(path)
    change(path)
    with pytest.raises(InputChangedError):
        list(read_split(partition.splits[0], LABELLED_REQUEST))


@pytest.mark.parametrize(
    ("first", "second"),
    [(b"one\n", b"two"), (b"id,text\n1,one\n", b'2,"two"\n'), (b'{"text": "one"}\n', b'{"text": "two"}\n')],
)
def test_stream_yields_rows_as_they_arrive(collect_batches, first, second):
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb") as stream:
        batches = read_stream(stream, "stdin", Settings(), PLAIN_TEXT_SCHEMA)
        os.write(write_descriptor, first)
        assert collect_batches([next(batches)]).rows == [("", "one")]
        os.write(write_descriptor, second)
        os.close(write_descriptor)
        assert collect_batches(batches).rows == [("", "two")]


def test_compressed_stream_is_decompressed(collect_batches):
    stream = io.BytesIO(gzip.compress(b"one\n"))
    assert collect_batches(read_stream(stream, "stdin", Settings(), PLAIN_TEXT_SCHEMA)).rows == [("", "one")]
