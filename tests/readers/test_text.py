"""Lines with no quoting, their encodings and their compression."""

import bz2
import gzip
import lzma
import random

import pyarrow as pa
import pytest

from nbayes.errors import DataError, SettingError
from nbayes.native.strings import StringArray
from nbayes.readers.formats import streams
from nbayes.readers.formats.scanning import find_invalid_utf8
from nbayes.schema.definition import Schema

LINES = 'NA\t"Hello, he said\n007\t中文 text\na/b\tlast'
ROWS = [("NA", '"Hello, he said'), ("007", "中文 text"), ("a/b", "last")]
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "zst": lambda data: pa.compress(data, "zstd", True)}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_line_endings_and_boms_are_detected(read_input, write_file, newline, encoding):
    result = read_input(write_file("a.txt", LINES.replace("\n", newline).encode(encoding)), split_bytes=8)
    assert (result.rows, result.lines, result.schema.features) == (ROWS, [1, 2, 3], ("text",))


def test_non_unicode_file_needs_the_encoding_setting(read_input, write_file):
    path = write_file("a.txt", LINES.encode("gbk"))
    assert read_input(path, encoding="GBK").rows == ROWS
    result = read_input(path, keep="record")
    assert result.rows == [ROWS[0], ("", ""), ROWS[2]]
    assert "`encoding`" in result.rejected[2]
    with pytest.raises(SettingError, match="rot13"):
        read_input(path, encoding="rot13")


def test_undecodable_bytes_reject_only_their_row(read_input, write_file):
    assert list(read_input(write_file("a.txt", b"a\tok\nb\t\xff x\nc\tok\n"), encoding="gbk").rejected) == [2]


def test_utf8_validation_matches_python():
    rng = random.Random(0)
    lone_bytes = [bytes([byte]) for byte in b"\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xed\xef\xf0\xf4\xf5"]
    valid_characters = [character.encode() for character in "aé中😀"]
    samples = [
        b"".join(rng.choices(lone_bytes + valid_characters, k=rng.randrange(5))) for _ in range(30_000)
    ]
    samples = [
        b"".join(
            [*rng.choices(valid_characters, k=rng.choice([0, 40])), sample, rng.choice([b"", b"x" * 70])]
        )
        for sample in samples
    ]
    expected = [
        index for index, sample in enumerate(samples) if sample.decode(errors="ignore").encode() != sample
    ]
    assert find_invalid_utf8(StringArray.from_arrow(pa.array(samples))) == expected
    for offset in range(1015, 1035):  # around the end of an ASCII chunk
        texts = [b"x" * offset + middle + b"x" * 2000 for middle in (b"\xe4", "😀".encode(), b"\x80")]
        assert find_invalid_utf8(StringArray.from_arrow(pa.array(texts))) == [0, 2]
    assert find_invalid_utf8(StringArray.from_arrow(pa.array([b"\xc3", b"\xa9"]))) == [0, 1]


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_compressed_file_is_read_unless_truncated(read_input, write_file, extension):
    compressed = COMPRESSORS[extension]((LINES + "\n").encode())
    assert read_input(write_file(f"a.tsv.{extension}", compressed * 2), split_bytes=8).rows == ROWS * 2
    with pytest.raises(DataError, match=r"truncated\.tsv.*corrupt or truncated"):
        read_input(write_file(f"truncated.tsv.{extension}", compressed[:-6]))


def test_blank_line_is_skipped_and_line_without_tab_is_rejected(read_input, write_file):
    result = read_input(write_file("a.tsv", "\na \tone\n \t\nno tab\n\tunlabelled\n"))
    assert result.rows == [("a", "one"), ("", ""), ("", "unlabelled")]
    assert (result.lines, list(result.rejected)) == ([2, 4, 5], [4])


def test_single_text_model_accepts_plain_lines(read_input, write_file):
    path = write_file("a.txt", "just, text, here\nham\twith a label\n")
    model = Schema("team", text=("body",))
    assert read_input(path, model=model, format="text").rows == [
        ("", "just, text, here"),
        ("", "ham\twith a label"),
    ]
    assert read_input(path, model=model, format="lines").rows[1] == ("", "ham\twith a label")
    assert read_input(path, model=model, labelled=True).rows[1] == ("ham", "with a label")


def test_tsv_header_must_name_the_label_or_the_text(read_input, write_file):
    path = write_file("a.tsv", "team\tbody\na\tone two three\n")
    assert read_input(path).rows[0] == ("team", "body")
    assert read_input(path, label="team").rows == [("a", "one two three")]
    with pytest.raises(DataError, match="no header that names the column 'taem'"):
        read_input(path, label="taem")
    assert len(read_input(write_file("b.tsv", "a\tone\ntext\ttwo, label, three\n")).rows) == 2


def test_fasttext_labels_are_parsed(read_input, write_file):
    path = write_file("a.txt", "__label__a one two\n__label__b __label__c three\nfour\n__label__d\tfive\n")
    result = read_input(path)
    assert result.rows == [("a", "one two"), ("", ""), ("", "four"), ("d", "five")]
    assert "several labels" in result.rejected[2]
    assert read_input(write_file("b.txt", "no label\n__label__a one\n")).rows == [
        ("", "no label"),
        ("a", "one"),
    ]


def test_positional_records_are_split_at_whitespace(read_input, write_file):
    result = read_input(write_file("a.txt", "a  x 1\n b\u3000y\t2 \nc z\n"), format="positional")
    assert result.rows == [("a", "x", 1), ("b", "y", 2), ("", "", None)]
    assert result.rejected == {3: "2 fields, where the other lines have 3"}
    prediction = read_input(write_file("new.txt", "? y ?\n"), model=result.schema, keep="record")
    assert (prediction.rows, prediction.kept_columns) == ([("", "y", None)], {"record": ["? y ?"]})
    assert read_input(write_file("new.csv", "v2,v1\n3,x\n"), model=result.schema).rows == [("", "x", 3)]


def test_record_over_the_size_limit_raises_an_error(read_input, write_file, monkeypatch):
    monkeypatch.setattr(streams, "MAX_RECORD_BYTES", 1 << 20)
    with pytest.raises(DataError, match=r"a\.txt: a record is longer than the limit"):
        read_input(write_file("a.txt", "a\tb\n" + "x" * (2 << 20)))


@pytest.mark.parametrize(
    ("content", "hint"),
    [
        (b"% credit\r\n\r\n@RELATION credit\r\n", "ARFF"),
        (b"+1 1:0.7 2:1 \n", "LIBSVM"),
        (lzma.compress(b"a\tb\n"), "xz"),
        ("ham\thello\n".encode("utf-16-le"), "`encoding` is utf-16"),
    ],
)
def test_unsupported_format_is_named_in_the_error(read_input, write_file, content, hint):
    with pytest.raises(DataError, match=hint):
        read_input(write_file("data", content))
