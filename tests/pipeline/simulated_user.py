"""The file operations of `test_combinations.py`. Each is applied to the disk and to the reference model."""

import csv
import itertools
import os
import shutil
from datetime import UTC, datetime

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from tests.pipeline.random_data import DAY_SECONDS, MARKER
from tests.pipeline.reference_model import InboxReference, LabelOverride, TrainingReference
from tests.support import write_csv


class TrainingDirectory:
    """Labelled exports, as CSV files or as one Delta table, and files of label overrides."""

    def __init__(self, path, data):
        self.path = path
        self.data = data
        settings = data.settings
        self.reference = TrainingReference("latest_by" in settings, data.rename)
        self.key_column = settings.get("latest_by", "id")
        # A Delta DELETE rewrites files, so only a time column can order the rows of a key.
        self.is_delta = ("time" in settings or "latest_by" not in settings) and data.flip_coin(0.4)
        self.has_dated_names = data.flip_coin(0.7)
        columns = ["id", self.key_column, "body", "label", settings.get("time"), settings.get("weight")]
        self.columns = list(dict.fromkeys(filter(None, columns)))
        data.random.shuffle(self.columns)
        self.records_by_path = {}  # the rows of each file or table, with their cells
        self.keys_by_spelling = {}
        self._file_numbers = itertools.count(999, -1)  # descending, so that path order contradicts time order
        path.mkdir()

    def add_export(self, row_count=12):
        self.data.advance_clock(self.data.random.choice([60, 60, DAY_SECONDS]))
        keys = [row.key for row in self.reference.rows] if self.reference.latest_only else []
        rows = self.data.create_training_rows(row_count, keys)
        if self.data.flip_coin():
            rows.append(self.data.create_footer_like_row())
        self.reference.rows += rows
        records = {row: self._format_row(row) for row in rows}
        path = self.path / "table" if self.is_delta else self._create_path("export")
        self.records_by_path.setdefault(path, {}).update(records)
        if self.is_delta:
            write_deltalake(path, pa.Table.from_pylist(list(records.values())), mode="append")
        else:
            write_csv(path, list(records.values()))
            set_modification_time(path, self.data.timestamp)

    def delete_row(self):
        path = self.data.random.choice(list(self.records_by_path))
        records = self.records_by_path[path]
        row = self.data.random.choice([row for row in records if row.label])
        del records[row]
        self.reference.delete_rows([row])
        if self.is_delta:
            DeltaTable(path).delete(f"body LIKE '%{row.marker}%'")
        else:
            modification_time = path.stat().st_mtime
            write_csv(path, list(records.values()))
            set_modification_time(path, modification_time)

    def delete_export(self):
        """Delete a file other than the first, which has most of the rows."""
        if paths := list(self.records_by_path)[1:]:
            path = self.data.random.choice(paths)
            self.reference.delete_rows(self.records_by_path.pop(path))
            path.unlink()

    def add_label_overrides(self):
        """Correct every mislabelled row, in a file of keys and labels."""
        if labels := {key: true_label for key, _, true_label in self.reference.get_label_issues()}:
            spell = self.data.spell_value
            records = [{self.key_column: spell(key), "label": spell(labels[key])} for key in labels]
            self._register_overrides(write_csv(self._create_path("overrides"), records), labels)

    def add_suspects_file(self, suspects_path, label_issues):
        """Copy a list of suspects, whose content is `label_issues`, into the data without editing it."""
        path = shutil.copy(suspects_path, self._create_path("reviewed"))
        self._register_overrides(path, {key: true_label for key, _, true_label in label_issues})

    def write_rounded_keys(self):
        """Write a file whose keys a spreadsheet has rounded, and return its path. It is invalid input."""
        records = [self._format_row(row) for row in self.data.create_training_rows(12, [])]
        for index, record in enumerate(records):
            record[self.key_column] = f"3.6000{1 + index % 2}E+11"
        return write_csv(self._create_path("rounded"), records)

    def _register_overrides(self, path, labels):
        timestamp = self.data.advance_clock()
        set_modification_time(path, timestamp)
        self.reference.overrides += [LabelOverride(key, timestamp, label) for key, label in labels.items()]
        self.data.advance_clock(DAY_SECONDS)  # A dated file of overrides is newer than all rows of its day.

    def _create_path(self, stem):
        date = f"{datetime.fromtimestamp(self.data.timestamp, UTC):%Y-%m-%d}-" if self.has_dated_names else ""
        return self.path / f"{date}{stem} ({next(self._file_numbers)}).csv"

    def _format_row(self, row):
        key = self.data.spell_value(row.key)
        self.keys_by_spelling |= {key: row.key, key.strip(): row.key, row.key: row.key}
        cells = {
            "id": f"row-{self.data.advance_clock()}",
            self.key_column: key,  # which may be "id"
            "body": row.text,
            "label": self.data.spell_value(row.label) if row.label else "",
            "updated": self.data.spell_timestamp(row.timestamp),
            "importance": str(row.weight),
        }
        return {column: cells[column] for column in self.columns}


class InboxDirectory:
    """Rows to score, in CSV files, plain text files and perhaps a Delta table."""

    def __init__(self, path, data):
        self.path = path
        self.data = data
        self.reference = InboxReference()
        self.files = self.reference.files
        self.has_table = data.flip_coin(0.4)
        self.has_second_column = data.flip_coin()
        self._file_numbers = itertools.count()
        path.mkdir()

    def add_file(self):
        name = self._create_name(self.data.random.choice([".csv", ".csv", ".txt"]))
        self._write_file(name, self._create_texts(name))

    def append_rows(self):
        name = self._choose_file()
        self._write_file(name, self.files[name] + self._create_texts(name))

    def move_file(self):
        name = self._choose_file()
        self._rename_file(name, f"done/{os.path.basename(name)}")

    def rotate_file(self):
        name = self._choose_file()
        self._rename_file(name, self._create_name(name[-4:]))
        self._write_file(name, self._create_texts(name))

    def replace_file(self):
        """Give a file other content of the same size and modification time."""
        name = self._choose_file()
        before = (self.path / name).stat()
        self._write_file(name, [MARKER.sub(self.data.create_marker(), text) for text in self.files[name]])
        os.utime(self.path / name, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert (self.path / name).stat().st_size == before.st_size

    def touch_file(self):
        (self.path / self._choose_file()).touch()

    def copy_file(self):
        name = self._choose_file()
        self._write_file(self._create_name(name[-4:]), self.files[name])

    def delete_file(self):
        name = self._choose_file()
        (self.path / name).unlink()
        return name, self.reference.delete_file(name)

    def deliver_file(self, name, texts):
        """Write `texts` under `name`, or under a new name."""
        self._write_file(name if self.data.flip_coin() else self._create_name(name[-4:]), texts)

    def append_table_rows(self):
        """Append new rows, and a duplicate of the first row that the table has."""
        texts = self.data.create_inbox_texts() + self.reference.table[:1]
        texts = [text for text in texts if MARKER.search(text)]
        write_deltalake(self.path / "table", pa.table({"body": texts}), mode="append")
        self.reference.table += texts

    def delete_table_row(self):
        marker = MARKER.search(self.data.random.choice(self.reference.table))[0]
        DeltaTable(self.path / "table").delete(f"body LIKE '%{marker}%'")
        self.reference.table = [text for text in self.reference.table if marker not in text]

    def optimize_table(self):
        DeltaTable(self.path / "table").optimize.compact()

    def _choose_file(self):
        if not self.files:
            self.add_file()
        return self.data.random.choice(sorted(self.files))

    def _create_name(self, extension):
        return f"batch-{next(self._file_numbers)}{extension}"

    def _create_texts(self, name):
        return self.data.create_inbox_texts(is_plain_text=name.endswith(".txt"))

    def _rename_file(self, name, new_name):
        (self.path / new_name).parent.mkdir(exist_ok=True)
        (self.path / name).rename(self.path / new_name)
        self.reference.rename_file(name, new_name)

    def _write_file(self, name, texts):
        self.files[name] = texts
        with (self.path / name).open("w", newline="", encoding="utf-8") as file:
            if name.endswith(".txt"):
                file.writelines(f"{text}\n" for text in texts)
            elif self.has_second_column:
                rows = [(text, "" if text.startswith("Balance") else 1) for text in texts]
                csv.writer(file).writerows([("body", "priority"), *rows])
            else:
                csv.writer(file).writerows([text] for text in ["body", *texts])


def set_modification_time(path, timestamp):
    os.utime(path, (timestamp, timestamp))
