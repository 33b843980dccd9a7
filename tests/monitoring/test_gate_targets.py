"""The gate refuses a version that a target precision or recall makes useless."""

import random

import msgspec
import pytest

import nbayes
from nbayes.errors import Refused
from nbayes.monitoring.target_checks import check_precision_target
from nbayes.registry.model_registry import ModelRegistry
from nbayes.tuning.target_summaries import is_target_met
from tests.support import generate_documents, read_jsonl, run_config, write_config, write_tsv


def train_model(directory, **settings):
    return nbayes.train(directory / "data", directory / "model", method="multinomial", **settings)


@pytest.mark.parametrize("row_count", [4, 100])
def test_gate_refuses_first_version_with_unreachable_precision(tmp_path, row_count):
    write_tsv(tmp_path / "data/0.tsv", generate_documents(0, row_count))
    for _ in range(2):  # The second run finds the stored version.
        with pytest.raises(Refused, match=r"can't reach the target precision of 99\.9%"):
            train_model(tmp_path, target_precision=0.999)
        versions = nbayes.list_versions(tmp_path / "model")
        assert [(version["version"], version["status"]) for version in versions] == [(1, "refused")]


def test_previous_version_routes_rows_after_precision_becomes_unreachable(tmp_path):
    config = write_config(tmp_path, target_precision=0.6)
    run_config(config)
    config = write_config(tmp_path, target_precision=0.9999)
    write_tsv(tmp_path / "new/0.tsv", generate_documents(1, 50))
    with pytest.raises(Refused, match="would answer no row"):
        run_config(config)
    [output] = (tmp_path / "out").glob("*.jsonl")
    rows = read_jsonl(output)
    assert {row["model_version"] for row in rows} == {"1"}
    assert sum(row["prediction"] is not None for row in rows) > 25


def test_gate_refuses_collapsed_coverage(tmp_path):
    """Noisy labels leave only the rows of one small class precise enough."""
    marked_rows = [("marked", "marker flag " * 30 + f"u{index}") for index in range(300)]
    write_tsv(tmp_path / "data/0.tsv", generate_documents(0, 1000) + marked_rows)
    assert train_model(tmp_path, target_precision=0.9)["status"] == "promoted"
    generator = random.Random(0)
    noisy_rows = [(f"c{generator.randrange(5)}", text) for _, text in generate_documents(1, 2000)]
    write_tsv(tmp_path / "data/1.tsv", noisy_rows)
    with pytest.raises(Refused, match=r"answers only \d+\.\d% of the held-out rows, down from"):
        train_model(tmp_path, target_precision=0.9)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    directory = tmp_path_factory.mktemp("targets")
    write_tsv(directory / "data/0.tsv", generate_documents(0, 300))
    train_model(directory)
    return ModelRegistry(directory / "model").get_version().manifest


@pytest.mark.parametrize(
    ("old_coverage", "old_target", "coverage", "is_refused"),
    [
        (None, 0.9, 0.005, True),
        (None, 0.9, 0.05, False),
        (0.9, 0.9, 0.1, True),
        (0.9, 0.9, 0.5, False),
        (0.9, 0.5, 0.1, False),
        (0.012, 0.9, 0.008, True),
        (0.006, 0.9, 0.005, False),
    ],
)
def test_coverage_thresholds(manifest, old_coverage, old_target, coverage, is_refused):
    def create_manifest(coverage, target):
        policy = msgspec.structs.replace(manifest.decision_policy, coverage=coverage)
        return msgspec.structs.replace(
            manifest, decision_policy=policy, settings={"target_precision": target}
        )

    old = create_manifest(old_coverage, old_target)
    assert len(list(check_precision_target(create_manifest(coverage, 0.9), old))) == is_refused


def test_gate_refuses_conflicting_recall_targets(tmp_path):
    rows = [
        ("other" if label == "c0" else "ab"[len(text) % 2], text)
        for label, text in generate_documents(0, 600)
    ]
    write_tsv(tmp_path / "data/0.tsv", rows)
    with pytest.raises(Refused, match="misses the target recall of 90% for 'a'"):
        train_model(tmp_path, target_recall={"a": 0.9, "b": 0.9})


def test_gate_refuses_recall_reached_by_predicting_one_class(tmp_path):
    rows = [("ok", f"usual payment u{index}") for index in range(300)]
    rows += [("fraud", f"stolen card u{index}") for index in range(300, 340)]
    rows += [("fraud", "usual payment " * 5)]
    write_tsv(tmp_path / "data/0.tsv", rows)
    with pytest.raises(Refused, match=r"predicts that class for 100\.0% of the other"):
        train_model(tmp_path, target_recall="fraud=0.99")


def test_recall_reached_on_few_rows_only_warns(tmp_path, caplog):
    write_tsv(tmp_path / "data/0.tsv", generate_documents(0, 200, signal=0.8))
    assert train_model(tmp_path, target_recall="c4=0.99")["status"] == "promoted"
    assert "A recall of 99% can't be promised" in caplog.text


def test_target_summaries_tell_met_from_unmet_targets(tmp_path):
    write_tsv(tmp_path / "data/0.tsv", generate_documents(0, 200, signal=0.8))
    train_model(tmp_path, target_recall="c4=0.99", target_precision=0.5)
    policy = ModelRegistry(tmp_path / "model").get_version().manifest.decision_policy
    assert list(map(is_target_met, policy.target_summaries)) == [False, True]
