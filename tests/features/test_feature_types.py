"""A new feature type needs only an entry in FEATURE_TYPES."""

import random

import numpy as np
import pandas as pd
import pytest

import nbayes
from nbayes.features import groups
from nbayes.features.categorical import extract_cell_terms
from nbayes.features.groups import CELL_FAMILY, FEATURE_TYPES, FeatureType, get_feature_groups
from nbayes.native.strings import StringArray
from tests.support import predict_rows


def extract_last_characters(rows, spec):
    characters = StringArray.from_list([text[-1:] for text in rows.text[0].to_list()])
    return [
        extract_cell_terms(
            characters.reshape(len(rows), 1), spec.first_numeric_group + len(spec.schema.numeric)
        )
    ]


LAST_CHARACTER = FeatureType(
    is_text=False,
    is_used=lambda spec: spec.schema.text,
    columns=lambda spec: ("ending",) if spec.schema.text else (),
    extract=extract_last_characters,
    describe=lambda texts, *_: [f"ends in {character}" for character in texts.to_list()],
    family=CELL_FAMILY,
)


@pytest.fixture
def last_character_feature(monkeypatch):
    *others, char_ngrams = FEATURE_TYPES.items()
    monkeypatch.setattr(groups, "FEATURE_TYPES", dict([*others, ("ending", LAST_CHARACTER), char_ngrams]))
    get_feature_groups.cache_clear()
    yield
    get_feature_groups.cache_clear()


@pytest.mark.usefixtures("last_character_feature")
@pytest.mark.parametrize(
    ("method", "columns"),
    [
        *((method, ["text"]) for method in ("multinomial", "complement", "bernoulli", "auto")),
        *((method, ["text", "colour", "size"]) for method in ("multinomial", "gaussian", "auto")),
    ],
)
def test_new_feature_type_is_trained_scored_and_explained(tmp_path, method, columns):
    """Only the final punctuation distinguishes the classes, and no other feature type extracts it."""
    rng = random.Random(0)
    punctuation = {"open": ";", "shut": "."}
    labels = rng.choices(list(punctuation), k=400)
    table = {
        "text": [
            " ".join(f"w{rng.randrange(30)}" for _ in range(6)) + punctuation[label] for label in labels
        ],
        "colour": rng.choices(["red", "blue"], k=400),
        "size": [rng.random() for _ in labels],
    }
    frame = pd.DataFrame(table)[columns]
    frame.assign(label=labels).to_csv(data := tmp_path / "data.csv", index=False)
    nbayes.train(data, tmp_path / "m", method=method, shards=2)

    rows = predict_rows(data, tmp_path / "m", explain=True)
    assert [row["prediction"] for row in rows] == labels
    assert [row["reasons"][0]["term"] for row in rows] == [
        f"ends in {punctuation[label]}" for label in labels
    ]
    assert nbayes.inspect(tmp_path / "m")["expected_accuracy"] == 1
    model = nbayes.load(tmp_path / "m")
    assert np.array(model.classes)[model.predict_proba(frame).argmax(axis=1)].tolist() == labels
