"""A seeded property test over combinations of settings, awkward values and events.

Each seed chooses settings and data (`random_data.py`), and applies every event in a random order
(`simulated_user.py`), with pipeline runs in between. Each run is compared with `reference_model.py`.
A failing seed prints its settings and events.
"""

import csv
import json
from collections import Counter
from pathlib import Path

import pytest

import nbayes
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.errors import NBayesError, Refused
from nbayes.pipeline.run import run_pipeline
from nbayes.registry.model_registry import ModelRegistry
from tests.pipeline.random_data import CLASS_WORDS, MARKER, RandomData
from tests.pipeline.simulated_user import InboxDirectory, TrainingDirectory
from tests.support import read_jsonl

FAST_SEEDS = range(6)
SLOW_SEEDS = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60)]
RUN_PROBABILITY = 0.2  # after each event
UNREACHABLE_PRECISION = 0.9999


@pytest.mark.parametrize("seed", [*FAST_SEEDS, *SLOW_SEEDS])
def test_pipeline_matches_reference_model(tmp_path, seed):
    scenario = Scenario(tmp_path, seed)
    scenario.run_pipeline()
    for event in scenario.choose_events():
        print(event.__name__)
        event()
        if scenario.data.flip_coin(RUN_PROBABILITY):
            scenario.run_pipeline()
    scenario.run_pipeline()
    scenario.purge_model()
    scenario.rerun_pipeline()


class Scenario:
    """One project directory, with the events that run nbayes on it and the checks of their results."""

    def __init__(self, directory, seed):
        self.directory = directory
        self.model_path = directory / "model"
        self.suspects_path = directory / "suspects.csv"
        self.data = RandomData(seed)
        self.training = TrainingDirectory(directory / "labelled", self.data)
        self.inbox = InboxDirectory(directory / "inbox", self.data)
        self.serving_version = None
        self.trained_data = None  # the result of `get_training_data` when the serving version was trained
        self.listed_label_issues = []  # the content of `suspects_path`
        print(self.data.settings, f"Delta training data: {self.training.is_delta}")
        self.training.add_export(row_count=72)
        self.inbox.add_file()
        self.inbox.add_file()
        if self.inbox.has_table:
            self.inbox.append_table_rows()

    def choose_events(self):
        training = self.training
        inbox = self.inbox
        events = [training.add_export] * 3
        events += [training.delete_export, training.add_label_overrides, self.feed_suspects_back]
        events += [training.delete_row, self.delete_row_and_purge, self.purge_model]
        events += [inbox.add_file, inbox.append_rows, inbox.move_file, inbox.rotate_file, inbox.replace_file]
        events += [inbox.touch_file, inbox.copy_file, inbox.delete_file, self.resend_file]
        if inbox.has_table:
            events += [inbox.append_table_rows, inbox.delete_table_row, inbox.optimize_table]
        if "target_precision" in self.data.settings:
            events.append(self.run_with_unreachable_precision)
        if "latest_by" in self.data.settings:
            events.append(self.run_with_rounded_keys)
        self.data.random.shuffle(events)
        return events

    # Events

    def run_pipeline(self):
        run = self.execute_config()
        run.raise_error()
        outcome = run.result
        self.serving_version = outcome.current
        self.trained_data = self.get_training_data()
        self.check_row_counts()
        self.check_row_labels()
        self.check_model_answers()
        self.check_label_issues()
        self.check_predictions(outcome)
        return outcome

    def rerun_pipeline(self):
        assert self.run_pipeline().status == "unchanged"

    def run_with_unreachable_precision(self):
        run = self.execute_config(target_precision=UNREACHABLE_PRECISION)
        with pytest.raises(Refused):
            run.raise_error()
        self.check_failed_training(run.result)

    def run_with_rounded_keys(self):
        path = self.training.write_rounded_keys()
        run = self.execute_config()
        with pytest.raises(NBayesError, match=r"E\+11"):
            run.raise_error()
        path.unlink()
        self.check_failed_training(run.result)

    def feed_suspects_back(self):
        if self.listed_label_issues:
            self.training.add_suspects_file(self.suspects_path, self.listed_label_issues)

    def resend_file(self):
        """The rows are scored again, unless the file returns to its path before the next run."""
        name, texts = self.inbox.delete_file()
        if self.data.flip_coin(0.7):
            self.run_pipeline()
        self.inbox.deliver_file(name, texts)

    def delete_row_and_purge(self):
        self.training.delete_row()
        self.purge_model()

    def purge_model(self):
        """`purge` may refuse only if the data has changed since training. If it succeeds, it is complete."""
        try:
            nbayes.purge(self.model_path)
        except NBayesError:
            if self.get_training_data() == self.trained_data:
                raise
        else:
            self.check_stored_markers()

    # Checks

    def check_row_counts(self):
        """Every training row is accounted for, and the classes and their row counts are the true ones."""
        manifest = ModelRegistry(str(self.model_path)).get_version().manifest
        reference = self.training.reference
        assert manifest.class_counts == reference.get_class_counts()
        counts = manifest.rows
        assert counts.used + counts.unlabelled + counts.superseded + counts.zero_weight == len(reference.rows)
        assert counts.label_overrides == len(reference.overrides)
        assert counts.rejected == counts.skipped == 0

    def check_row_labels(self):
        """Exactly the expected rows are counted, each under its label and with its weight."""
        nbayes.export(self.model_path, self.directory / "export")
        lines = (self.directory / "export" / "dict2.txt").read_text(encoding="utf-8").splitlines()
        entries = (line.split("\t") for line in lines)
        counts = {(term, label): float(count) for label, *_, term, count in entries if MARKER.fullmatch(term)}
        expected = {(row.marker, row.label): row.weight for row in self.training.reference.get_used_rows()}
        assert counts.keys() == expected.keys()
        if self.data.settings["method"] == "multinomial":  # `auto` scales the counts
            assert counts == expected

    def check_model_answers(self):
        """The serving version gives the right class for some typical text."""
        texts = [" ".join(words) for words in CLASS_WORDS[: len(self.data.labels)]]
        results = nbayes.load(self.model_path).predict(texts)
        assert any(row["prediction"] == label for row, label in zip(results, self.data.labels, strict=True))

    def check_label_issues(self):
        """The suspects are exactly the mislabelled rows that are in use, each with its key."""
        with self.suspects_path.open(newline="", encoding="utf-8-sig") as file:
            # No generated value starts with an apostrophe, so one is always the spreadsheet guard.
            rows = [{name: row[name].removeprefix("'") for name in row} for row in csv.DictReader(file)]
        keys = self.training.keys_by_spelling
        self.listed_label_issues = sorted(
            (keys[row[self.training.key_column]], row["given_label"], row["label"]) for row in rows
        )
        assert self.listed_label_issues == self.training.reference.get_label_issues()

    def check_predictions(self, outcome):
        """The run scored exactly the new inbox rows, and no earlier output has changed."""
        output = outcome.predictions.output
        rows = read_jsonl(Path(output)) if output else []
        assert Counter(row["body"] for row in rows) == self.inbox.reference.record_run()
        assert outcome.predictions.rejected == 0
        branches = {label.split("/")[0] for label in self.data.labels}
        assert {row["prediction"] for row in rows} <= {*self.data.labels, *branches, None}
        all_rows = [row for path in self.directory.glob("output/*.jsonl") for row in read_jsonl(path)]
        assert Counter(row["body"] for row in all_rows) == self.inbox.reference.scored_texts

    def check_failed_training(self, outcome):
        """The previous version still serves, and has scored the inbox."""
        assert outcome.predictions.version == self.serving_version
        self.check_predictions(outcome)

    def check_stored_markers(self):
        """No file of the model has a word of a deleted row."""
        paths = [*self.directory.glob("model*"), *self.model_path.rglob("*")]
        content = b"\n".join(path.read_bytes() for path in paths if path.is_file())
        stored_markers = set(MARKER.findall(content.decode("latin-1")))
        assert stored_markers, "The search must find the markers of the remaining rows."
        assert not stored_markers & self.training.reference.deleted_markers

    # Utilities

    def get_training_data(self):
        reference = self.training.reference
        return list(reference.rows), list(reference.overrides), set(reference.deleted_markers)

    def execute_config(self, **changed_settings):
        """Write the TOML file and run it in this process, as `nbayes run` does."""
        print("run", changed_settings)
        paths = {"data": "labelled", "model": "model", "predict": "inbox", "output": "output"}
        config = paths | {"suspects": self.suspects_path.name, "keep": ["body"]}
        config |= self.data.settings | changed_settings
        config_path = self.directory / "pipeline.toml"
        lines = [f"{name} = {format_toml_value(value)}\n" for name, value in config.items()]
        config_path.write_text("".join(lines), encoding="utf-8")
        return run_pipeline(PipelineConfig.read(config_path))


def format_toml_value(value):
    return json.dumps(value, separators=(", ", " = "))
