"""Delta tables as data, and the table formats that are not supported."""

import logging

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import nbayes
from nbayes.errors import DataError
from tests.readers.delta_support import delete_rows_by_vector
from tests.support import export_counts, generate_documents, write_tsv


def make_table(rows):
    return pa.table(dict(zip(("label", "text"), zip(*rows, strict=True), strict=True)))


def test_training_counts_only_the_changes_in_the_delta_log(tmp_path, caplog):
    table = tmp_path / "a table"
    rows = generate_documents(0, 200)
    appended_rows = generate_documents(1, 30, classes=1)
    write_deltalake(table, make_table(rows), partition_by=["label"])
    nbayes.train(table, tmp_path / "m", method="multinomial")
    DeltaTable(table).delete("label = 'c4'")
    DeltaTable(table).create_checkpoint()
    write_deltalake(table, make_table(appended_rows), mode="append", partition_by=["label"])
    with caplog.at_level(logging.INFO):
        nbayes.train(table, tmp_path / "m", method="multinomial", gate=False)
    assert "Counting 1 of 5 files" in caplog.text
    clean = write_tsv(tmp_path / "clean.tsv", [row for row in rows + appended_rows if row[0] != "c4"])
    nbayes.train(clean, tmp_path / "clean", method="multinomial")
    nbayes.train(f"{table}/*/*.parquet", tmp_path / "glob", method="multinomial")
    assert (
        export_counts(tmp_path / "m") == export_counts(tmp_path / "clean") == export_counts(tmp_path / "glob")
    )


def test_deletion_vector_excludes_its_rows(read_input, tmp_path):
    rows = generate_documents(0, 6)
    write_deltalake(tmp_path, make_table(rows), configuration={"delta.enableDeletionVectors": "true"})
    delete_rows_by_vector(tmp_path, [1, 4])
    assert read_input(tmp_path).rows == [rows[index] for index in (0, 2, 3, 5)]


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("Hudi", [".hoodie/hoodie.properties", "day=1/a.parquet"]),
        ("Iceberg", ["metadata/v1.metadata.json", "data/a.parquet"]),
        ("Hive ACID", ["delta_0000001_0000001_0000/bucket_00000"]),
    ],
)
def test_unsupported_table_format_is_named_in_the_error(read_input, write_file, tmp_path, name, files):
    for file in files:
        data_file = write_file(f"t/{file}", "x")
    for directory in (tmp_path / "t", data_file.parent):
        with pytest.raises(DataError, match=name):
            read_input(directory)
