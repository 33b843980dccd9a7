"""A trained project, for tests that change its inbox between prediction runs."""

import shutil
from functools import partial

import pytest

from nbayes.pipeline.inbox import planning
from nbayes.readers.sources.files import FileSource
from tests.support import read_jsonl, run_config, write_config


class Project:
    def __init__(self, directory, inbox_name="new", **settings):
        self.directory = directory
        self.inbox = directory / inbox_name
        self.commit_log = directory / "out" / "_scored"
        self.config = write_config(directory, inbox_name, data="labelled", predict=inbox_name, **settings)

    def score_rows(self):
        """Run a prediction, and return the rows of the outputs that it published."""
        output_directory = self.directory / "out"
        earlier_outputs = set(output_directory.glob("*[0-9].jsonl"))
        run_config(self.config, "predict")
        outputs = set(output_directory.glob("*[0-9].jsonl")) - earlier_outputs
        return [row for output in sorted(outputs) for row in read_jsonl(output)]

    def score_ids(self):
        return sorted(str(row["id"]).removeprefix(f"{self.inbox}/") for row in self.score_rows())


def replace_next_listing(monkeypatch, list_files):
    """Have the inbox's next listing call `list_files` with the real listing function."""
    replacements = [list_files]

    class RacingSource(FileSource):
        def list_files(self, file_errors):
            list_real_files = partial(super().list_files, file_errors)
            return replacements.pop()(list_real_files) if replacements else list_real_files()

    monkeypatch.setattr(planning, "create_source", RacingSource)


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    run_config(write_config(directory), "retrain")
    return directory


@pytest.fixture(name="project")
def create_project(trained_directory, tmp_path):
    return Project(shutil.copytree(trained_directory, tmp_path / "project"))
