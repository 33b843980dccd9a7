"""The expected behavior of a pipeline, in plain Python, for `test_combinations.py`.

It imports nothing from nbayes and parses nothing: it receives true values, whatever their spelling on disk.
"""

from collections import Counter
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class TrainingRow:
    key: str
    timestamp: int
    marker: str  # a word that occurs in this row's text only
    text: str
    label: str | None
    true_label: str | None  # the class that `text` indicates; it differs from `label` in a mislabelled row
    weight: int


@dataclass(frozen=True)
class LabelOverride:
    key: str
    timestamp: int
    label: str


@dataclass
class TrainingReference:
    """The training data, and the rows of it that a version must count."""

    latest_only: bool  # whether `latest_by` is set
    rename: dict[str, str]
    rows: list[TrainingRow] = field(default_factory=list)
    overrides: list[LabelOverride] = field(default_factory=list)  # oldest first
    deleted_markers: set[str] = field(default_factory=set)

    def delete_rows(self, rows):
        self.rows = [row for row in self.rows if row not in rows]
        self.deleted_markers |= {row.marker for row in rows}

    def get_used_rows(self):
        """Return the rows that count, with their labels after overrides and `rename`."""
        rows = sorted(self.rows, key=lambda row: row.timestamp)
        if self.latest_only:
            rows = {row.key: row for row in rows}.values()
        return [row for row in map(self._resolve_labels, rows) if row.label and row.weight]

    def get_class_counts(self):
        return Counter(row.label for row in self.get_used_rows())

    def get_label_issues(self):
        """Return (key, given label, true label) for each used row that is mislabelled."""
        rows = self.get_used_rows()
        return sorted((row.key, row.label, row.true_label) for row in rows if row.label != row.true_label)

    def _resolve_labels(self, row):
        label = row.label
        for override in self.overrides:
            if override.key == row.key and (override.timestamp > row.timestamp or not self.latest_only):
                label = override.label
        true_label = self.rename.get(row.true_label, row.true_label)
        return replace(row, label=self.rename.get(label, label), true_label=true_label)


@dataclass
class InboxReference:
    """The texts in the inbox, now and at the previous run."""

    files: dict[str, list[str]] = field(default_factory=dict)  # by relative path
    table: list[str] = field(default_factory=list)  # a Delta table
    previous_files: dict[str, list[str]] = field(default_factory=dict)
    previous_paths: dict[str, str] = field(default_factory=dict)  # of renamed files, by their current path
    previous_table: list[str] = field(default_factory=list)
    scored_texts: Counter = field(default_factory=Counter)  # of all runs

    def rename_file(self, path, new_path):
        self.previous_paths[new_path] = self.previous_paths.pop(path, path)
        self.files[new_path] = self.files.pop(path)

    def delete_file(self, path):
        self.previous_paths.pop(path, None)
        return self.files.pop(path)

    def record_run(self):
        """Return the texts that a run must score now.

        A file continues a file of the previous run if it has that file's path or was renamed from it, and
        starts with its content. All other content is new, even if equal content was scored before.
        """
        new_texts = Counter(self.table) - Counter(self.previous_table)
        for path, texts in self.files.items():
            previous_texts = self.previous_files.get(self.previous_paths.get(path, path), [])
            is_continuation = texts[: len(previous_texts)] == previous_texts
            new_texts.update(texts[len(previous_texts) :] if is_continuation else texts)
        self.previous_files = {path: list(texts) for path, texts in self.files.items()}
        self.previous_paths = {}
        self.previous_table = list(self.table)
        self.scored_texts += new_texts
        return new_texts
