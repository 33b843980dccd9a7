"""The promotion log, version numbering and pruning, without the pipeline."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import nbayes
from nbayes.errors import ModelError
from nbayes.registry import leases
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.promotion_log import PromotionLogEntry
from nbayes.registry.version import INPUTS_FILE, MANIFEST_FILE
from nbayes.storage.base import EVERYONE
from tests.support import generate_documents, write_tsv


@pytest.fixture(scope="module")
def template_version(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    nbayes.train(
        write_tsv(directory / "data.tsv", generate_documents(0, 50)), directory / "m", method="multinomial"
    )
    return ModelRegistry(directory / "m").get_version()


@pytest.fixture
def registry(tmp_path):
    registry = ModelRegistry(tmp_path / "m")
    registry.initialize(EVERYONE)
    return registry


@pytest.fixture
def add_version(template_version, registry, tmp_path_factory):
    """A function that stores a copy of `template_version` as the next version, and returns its number."""
    staging_directories = iter([tmp_path_factory.mktemp("draft") for _ in range(6)])

    def add_version(pin=lambda number: None):
        staging_directory = next(staging_directories)
        files = {}
        for file in Path(template_version.directory).iterdir():
            if file.name not in (INPUTS_FILE, MANIFEST_FILE):
                (staging_directory / file.name).write_bytes(file.read_bytes())
                files[file.name] = str(staging_directory / file.name)
        return registry.add_version(
            files, template_version.inputs, template_version.manifest, EVERYONE, pin
        ).number

    return add_version


def get_numbers(versions):
    return [version.number for version in versions]


def refuse_version(registry, number):
    registry.promotion_log.append_entry(
        lambda last_entry: PromotionLogEntry.for_version(
            registry.get_version(number), "refused", last_entry, ["no good"]
        )
    )


def begin_run(registry, name, training=False):
    work_directory = f"{registry.path}/work/{name}"
    leases.acquire_lease(work_directory, training=training, one_process=False)
    return work_directory


def test_concurrent_log_writers_retry_on_new_last_entry(registry, add_version):
    version = registry.get_version(add_version())
    barrier = threading.Barrier(6, timeout=60)

    def append(name):
        def create_entry(last_entry):
            if last_entry is None:
                barrier.wait()
            return PromotionLogEntry.for_version(
                version, "promoted", last_entry, [*(last_entry.reasons if last_entry else ()), name]
            )

        registry.promotion_log.append_entry(create_entry)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(append, "abcdef"))
    order = registry.promotion_log.read_last_entry().reasons
    assert sorted(order) == list("abcdef")
    assert [entry.reasons for entry in registry.promotion_log.read_entries()] == [
        order[:count] for count in range(1, 7)
    ]


def test_rollback_skips_refused_and_rolled_back_versions(registry, add_version):
    registry.promote(add_version())
    refuse_version(registry, add_version())
    registry.promote(add_version())
    assert registry.list_served_versions() == [1, 3]
    entry = registry.roll_back()
    assert (entry.current, entry.is_pinned, registry.list_served_versions()) == (1, True, [1])
    registry.promote(add_version())
    assert (registry.promotion_log.read_last_entry().is_pinned, registry.list_served_versions()) == (
        False,
        [1, 4],
    )
    assert registry.roll_back().current == registry.get_version().number == 1
    with pytest.raises(ModelError, match="no earlier version"):
        registry.roll_back()


def test_logged_version_number_is_never_reused(registry, add_version):
    registry.promote(add_version())
    refuse_version(registry, add_version())
    registry.get_version(2).delete()
    assert add_version() == 3
    assert get_numbers(registry.list_versions()) == [1, 3]


def test_concurrent_writers_claim_distinct_version_numbers(registry, add_version):
    barrier = threading.Barrier(4, timeout=60)
    with ThreadPoolExecutor(4) as pool:
        claimed_numbers = list(pool.map(add_version, [lambda number: number == 1 and barrier.wait()] * 4))
    assert sorted(claimed_numbers) == get_numbers(registry.list_versions()) == [1, 2, 3, 4]
    assert [version.find_corruption(thorough=True) for version in registry.list_versions()] == [None] * 4


def test_unfinished_version_is_unlisted_and_deleted_after_its_run(registry, add_version, template_version):
    registry.promote(add_version())
    work_directory = begin_run(registry, "train", training=True)
    missing_files = {"parameters": f"{registry.path}/nowhere"}
    with pytest.raises(FileNotFoundError):
        registry.add_version(
            missing_files,
            template_version.inputs,
            template_version.manifest,
            EVERYONE,
            lambda number: leases.pin_version(work_directory, number),
        )
    assert add_version() == 3
    assert leases.clean_up_dead_runs(registry) == (1, True, {2})
    assert (get_numbers(registry.list_versions()), get_numbers(registry.list_unfinished_versions())) == (
        [1, 3],
        [2],
    )
    leases.release_lease(work_directory)
    assert leases.clean_up_dead_runs(registry) == (0, False, set())
    assert (get_numbers(registry.list_versions()), registry.list_unfinished_versions()) == ([1, 3], [])


def test_pruning_keeps_newest_pinned_current_and_previous_versions(registry, add_version, template_version):
    for _ in range(4):
        registry.promote(add_version())
    for _ in range(2):
        refuse_version(registry, add_version())
    work_directory = begin_run(registry, "predict")
    leases.pin_version(work_directory, 1)
    assert leases.prune_versions(registry, keep_count=1) == set(template_version.inputs.cache_keys)
    assert get_numbers(registry.list_versions()) == [1, 3, 4, 6]
    leases.release_lease(work_directory)
    leases.prune_versions(registry, keep_count=1)
    assert get_numbers(registry.list_versions()) == [3, 4, 6]


def test_training_lease_protects_cache_until_it_expires(registry, add_version, template_version):
    registry.promote(add_version())
    begin_run(registry, "train", training=True)
    assert leases.prune_versions(registry, keep_count=1) is None
    for entry in Path(registry.path, "work").iterdir():
        os.utime(entry, (time.time() - leases.LEASE_SECONDS - 60,) * 2)
    assert leases.prune_versions(registry, keep_count=1) == set(template_version.inputs.cache_keys)
    assert not os.listdir(f"{registry.path}/work")
