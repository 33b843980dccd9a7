import itertools

import numpy as np
import pytest

import nbayes
from nbayes.config.settings import Settings
from nbayes.pipeline.prediction.run import predict_files
from nbayes.registry.model_registry import ModelRegistry
from tests.support import predict_rows, write_csv


class TrainedModel:
    def __init__(self, data, directory, **settings):
        self.directory = directory
        self.version = ModelRegistry(directory).get_version(
            nbayes.train(data, directory, **settings)["version"]
        )
        self.manifest = self.version.manifest

    def evaluate(self, data):
        return predict_files(data, self.directory, None, Settings()).metrics

    def predict(self, data):
        """Return each row's class and probability."""
        return [(row["prediction"], row["probability"]) for row in predict_rows(data, self.directory)]


@pytest.fixture
def train_model(tmp_path):
    counter = itertools.count()

    def train_model(*data, directory=None, **settings):
        return TrainedModel(data, directory or tmp_path / f"model-{next(counter)}", **settings)

    return train_model


@pytest.fixture
def write_rows(tmp_path):
    """A function that writes a list of dicts to a new CSV file, and returns its path."""
    counter = itertools.count()
    return lambda rows: write_csv(tmp_path / f"rows-{next(counter)}.csv", rows)


@pytest.fixture
def generate_rows():
    """A function that returns seeded rows in which every column is weakly informative. Text is of bigrams."""

    def generate_rows(count, seed=0, columns=("text", "colour", "size"), priors=(0.5, 0.3, 0.2)):
        rng = np.random.default_rng(seed)
        rows = []
        for label in rng.choice(len(priors), count, p=priors).tolist():
            phrases = (1000 ** rng.random(10)).astype(int) + 311 * (label + 1) * (rng.random(10) < 0.12)
            row = {
                "text": " ".join(f"w{phrase} v{phrase % 50}" for phrase in phrases),
                "colour": f"c{(label + rng.poisson(1)) % 5}" if rng.random() < 0.9 else "",
                "size": round(rng.normal(label, 1.5), 3) if rng.random() < 0.9 else "",
                "title": f"about {(label + phrases[0]) % 7} topic{phrases[1] % 30}",
            }
            rows.append({name: row[name] for name in columns} | {"label": f"k{label}"})
        return rows

    return generate_rows
