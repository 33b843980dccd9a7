"""Tables as databases, spreadsheets and other tools export them."""

import datetime
import json
import random
import zlib

import cramjam
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from nbayes.errors import DataError
from nbayes.readers import file_reader

ROWS = [("ab"[index % 2], f"word{index} and more") for index in range(30)]


def format_table(separator=",", template="{}{}{}", header=("label", "text")):
    rows = [header, *ROWS] if header else ROWS
    return "".join(template.format(label, separator, text) + "\n" for label, text in rows)


@pytest.mark.parametrize(
    "content",
    [
        format_table() + "\nReport of May\nPage 1\n",
        format_table() + "(30 rows affected)\n",
        format_table().replace("\n", ",\n").replace(",\n", "\n", 1),
        format_table().replace("\n", ",,\n", 9),
        format_table().replace("a,word4", "\ufefflabel,text\na,word4"),
        format_table().replace("\n", "\n-----,----\n", 1),
        format_table(", ", '{}{}"{}"'),
        format_table(" | ").replace("\n", "\n------+-----\n", 1) + "(30 rows)\n\n",
        "+---+---+\n"
        + format_table("|", "|{}{}{}|").replace("\n", "\n+---+---+\n", 1)
        + "+---+---+\n30 rows in set\n",
        format_table("\x01"),
        "label,text\n"
        + "".join(f'"{index + 1}",{label},{text}\n' for index, (label, text) in enumerate(ROWS)),
    ],
    ids=range(11),
)
def test_rulers_footers_and_padding_are_not_rows(read_input, write_file, content):
    result = read_input(write_file("a.csv", content))
    assert ([(label, text.strip()) for label, text in result.rows], result.rejected) == (ROWS, {})


@pytest.mark.parametrize("last_row", ["a", "b,x,y"])
def test_ragged_last_row_is_rejected_and_not_a_footer(read_input, write_file, last_row):
    assert list(read_input(write_file("a.csv", format_table() + last_row)).rejected) == [32]


@pytest.mark.parametrize("leading_row_count", [0, 3000])
@pytest.mark.parametrize(
    ("separator", "lines", "texts", "note"),
    [
        ("\t", ['"so it', "goes", 'a 27"', "end"], ['"so it', "goes", 'a 27"', "end"], "ordinary"),
        ("\t", ['"two\nlines"', '"a ""b"""'], ["two\nlines", 'a "b"'], ""),
        (",", [r'"say \"no\", ok"', r'"C:\\"'], ['say "no", ok', "C:\\"], "written"),
        (",", [r'"C:\new, ""x"""', r'"ends in \"'], [r'C:\new, "x"', "ends in \\"], ""),
        (
            "\t",
            [r"one\ntwo", "three\\\nfour", r"a\\b", r"\N"],
            ["one two", "three four", r"a\b", ""],
            "escapes",
        ),
        ("\t", [r"C:\new\Users"], [r"C:\new\Users"], ""),
    ],
)
def test_dialect_is_detected_in_the_first_block_that_shows_it(
    read_input, write_file, monkeypatch, caplog, separator, lines, texts, note, leading_row_count
):
    monkeypatch.setattr(file_reader, "get_block_bytes", lambda _: 10_000)
    body = ["an ordinary row"] * leading_row_count + lines + ["last"]
    result = read_input(
        write_file("a.csv", f"label{separator}text\n" + "".join(f"a{separator}{line}\n" for line in body))
    )
    assert ([text for _, text in result.rows[leading_row_count:]], result.rejected) == ([*texts, "last"], {})
    assert result.lines[-1] == "\n".join(body).count("\n") + 2
    assert leading_row_count or note in caplog.text


def test_report_keeps_only_its_data_rows(read_input, write_file):
    rows = [f"{label},{text},1" for label, text in ROWS]
    content = [
        "Grouped by,label",
        "",
        "label,text,hours",
        *rows[:5],
        "a Total,,5",
        *rows[5:],
        "",
        "b,the last,",
    ]
    result = read_input(write_file("a.csv", "\n".join(content)))
    assert [row[:2] for row in result.rows if row[0]] == [*ROWS, ("b", "the last")]


def compress_snappy(content):
    chunks = [bytes(cramjam.snappy.compress_raw(half)) for half in (content[:50], content[50:])]
    return len(content).to_bytes(4) + b"".join(len(chunk).to_bytes(4) + chunk for chunk in chunks)


@pytest.mark.parametrize(
    ("extension", "compress"), [("", bytes), (".snappy", compress_snappy), (".deflate", zlib.compress)]
)
def test_hive_part_files_are_decompressed(read_input, write_file, tmp_path, extension, compress):
    content = compress(format_table("\x01", header=None).encode())
    write_file(f"t/000000_0{extension}", content * 2)
    assert read_input(tmp_path / "t").rows == ROWS * 2
    if extension:
        with pytest.raises(DataError, match="truncated"):
            read_input(write_file(f"truncated{extension}", content[:-9]))


def test_headerless_file_is_read_with_the_columns_setting(read_input, write_file):
    path = write_file(
        "a.csv", "".join(f"{text},{index % 3},{label}\n" for index, (label, text) in enumerate(ROWS))
    )
    with pytest.raises(DataError, match="no header, name its columns with `columns`"):
        read_input(path)
    trained = read_input(path, columns=["text", "size", "label"])
    assert trained.rows[:2] == [(*ROWS[0], 0), (*ROWS[1], 1)]
    for content in ("new,2\n", "new,2,a\n", "size;text\n2;new\n"):
        assert read_input(write_file("b.csv", content), model=trained.schema).rows == [("", "new", 2)]


def test_text_file_with_the_label_last_raises_an_error(read_input, write_file):
    with pytest.raises(DataError, match="label seems to come last"):
        read_input(write_file("a.tsv", "".join(f"{text}\t{label}\n" for label, text in ROWS)))


def test_null_markers_are_not_classes(read_input, write_file, caplog):
    labels = ["\\N", "NULL", "#N/A", "#DIV/0!", '"a"', "\ufeffb", "NA", "null", "Total"]
    result = read_input(write_file("a.txt", "".join(f"{label}\tx\n" for label in ["a", *labels])))
    assert [label for label, _ in result.rows[1:]] == ["", "", "", "", "a", "b", "NA", "null", "Total"]
    assert "totals or missing values: 'Total', 'null'" in caplog.text


@pytest.mark.parametrize("separator", [",", "|", "; "])
def test_label_check_rejects_tag_lists_but_not_paths(read_input, write_file, separator):
    rng = random.Random(0)
    tags = [separator.join(rng.sample("abcde", rng.randint(1, 3))) for _ in range(200)]
    with pytest.raises(DataError, match="multi-label"):
        read_input(write_file("a.tsv", "".join(f"{label}\tx\n" for label in tags)))
    paths = [separator.join([rng.choice("abc"), rng.choice("xyz")][: rng.randint(1, 2)]) for _ in range(200)]
    assert len(read_input(write_file("a.tsv", "".join(f"{label}\tx\n" for label in paths))).rows) == 200


RECORDS = [{"text": text, "fields": {"team": {"name": label}, "note": "x\ny"}} for label, text in ROWS]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"links": [{"rel": "next"}], "data": {"items": RECORDS}}),
        json.dumps({"count": 30, "issues": RECORDS}, indent=1),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        "\n".join(map(json.dumps, RECORDS)),
        "\n".join(
            json.dumps({"next": start, "results": RECORDS[start : start + 10]}) for start in (0, 10, 20)
        ),
        None,
    ],
    ids=range(6),
)
def test_nested_fields_are_named_by_path(read_input, write_file, tmp_path, content):
    path = write_file("a.json", content) if content else tmp_path / "a.parquet"
    if not content:
        fields = pa.struct({"team": pa.struct({"name": pa.string()}), "note": pa.string()})  # in this order
        pq.write_table(
            pa.Table.from_pylist(RECORDS, pa.schema({"text": pa.string(), "fields": fields})), path
        )
    result = read_input(path, label="fields.team.name")
    assert (result.schema.features, result.rows) == (
        ("text", "fields.note"),
        [(*row, "x\ny") for row in ROWS],
    )
    unflattened = read_input(path, label="fields.team.name", features="fields", text="fields")
    assert unflattened.rows[0][1].split() == ["team", "name", "a", "note", "x", "y"]
    with pytest.raises(DataError, match=r"is an object.*'fields\.team\.name'"):
        read_input(path, label="fields.team")


def test_duplicate_columns_are_merged_and_unnamed_ones_excluded(read_input, write_file):
    lines = [
        ",".join(
            [
                label,
                text,
                "web" if index % 3 else "",
                "beta" if index % 2 else "",
                "surplus" if index == 4 else "",
            ]
        )
        for index, (label, text) in enumerate(ROWS)
    ]
    trained = read_input(write_file("a.csv", "\n".join(["label,text,Tags,Tags,", *lines])))
    assert (trained.schema.features, trained.rows[1]) == (("text", "Tags"), (*ROWS[1], "web beta"))
    assert read_input(write_file("b.csv", "Tags,text,Tags,Tags\n,x,p,q\n"), model=trained.schema).rows == [
        ("", "x", "p q")
    ]
    assert read_input(write_file("b.csv", "text\nx\n"), model=trained.schema).rows == [("", "x", "")]


def test_workbook_with_pivot_two_row_header_merged_labels_and_total_is_read(read_input, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Label", "Count"], ["a", 15], ["b", 15]):
        book.active.append(row)
    sheet = book.create_sheet("Rows")
    for row in ([None, "Label", "Ticket"], [None, None, "Text", "Hours"]):
        sheet.append(row)
    for label, text in sorted(ROWS):
        sheet.append([None, label, text, 1.125])
    sheet.append([None, "Total", None, 33.75])
    for span in ("B1:B2", "C1:D1", "B3:B17", "B18:B32"):
        sheet.merge_cells(span)
    book.save(tmp_path / "a.xlsx")
    assert read_input(tmp_path / "a.xlsx").rows == [*((*row, 1.125) for row in sorted(ROWS)), ("", "", None)]


@pytest.mark.parametrize("extension", ["parquet", "orc"])
def test_placeholder_dates_are_categories_and_binary_columns_are_excluded(read_input, tmp_path, extension):
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(2024, 5, 6), datetime.datetime(1753, 1, 1)]
    columns = pa.table({"label": list("abc"), "until": days, "image": [b"\x89\xff"] * 3})
    path = tmp_path / f"a.{extension}"
    if extension == "orc":
        orc.write_table(columns, path)
    else:
        pq.write_table(columns, path, use_deprecated_int96_timestamps=True, store_schema=False)
    result = read_input(path, keep="until")
    assert result.rows == [("a", "year 9999"), ("b", "a date"), ("c", "year 1753")]
    assert result.kept_columns["until"][:2] == ["9999-12-31", "2024-05-06"]


def test_model_encoding_applies_unless_the_file_is_unicode(read_input, write_file):
    schema = read_input(
        write_file("a.csv", "label,text\na,café\n".encode("cp1252")), encoding="cp1252"
    ).schema
    for encoding in ("cp1252", "utf-8", "utf-16"):
        assert read_input(write_file("b.csv", "text\nthé\n".encode(encoding)), model=schema).rows == [
            ("", "thé")
        ]
