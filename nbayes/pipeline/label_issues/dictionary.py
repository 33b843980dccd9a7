"""Building the temporary dictionary for leave-one-out scoring from a version's stored counts."""

from dataclasses import replace

import numpy as np

from nbayes import storage
from nbayes.config.label_values import normalize_label
from nbayes.counts.segments import ALL_HASHES
from nbayes.counts.statistics import CountStatistics
from nbayes.counts.totals import TotalsPart
from nbayes.model.dictionary.files import PARAMETERS_FILE, VOCABULARY_FILE, DictionaryFiles, format_shard_name
from nbayes.model.dictionary.writer import partition_classes
from nbayes.model.methods.base import Hyperparameters
from nbayes.model.methods.factory import LEAVE_ONE_OUT_METHOD, create_method
from nbayes.model.methods.training_statistics import TrainingStatistics
from nbayes.model.parameters import Parameters
from nbayes.pipeline.context import RunContext
from nbayes.pipeline.training.build import write_dictionary
from nbayes.registry.version import Manifest, ModelVersion
from nbayes.storage.blocks import BlockFile


def build_leave_one_out_dictionary(context: RunContext, version: ModelVersion) -> DictionaryFiles:
    """Run BuildDictionary on the version's totals, and return the files, which last as long as the run."""
    manifest = version.manifest
    stored = Parameters.read(BlockFile(version.dictionary_files.parameters))
    class_weights = manifest.class_weights
    statistics = TrainingStatistics(
        spec=manifest.spec,
        labels=stored.labels,
        class_counts=stored.class_counts,
        count_statistics=CountStatistics.read(version.statistics_path, stored.labels),
        row_weight_sums=np.array([class_weights[label] for label in stored.labels])
        if class_weights
        else None,
    )
    hyperparameters = Hyperparameters(
        LEAVE_ONE_OUT_METHOD, alpha=manifest.settings.get("alpha", 1.0), prior="empirical", edges=stored.edges
    )
    method = create_method(statistics, hyperparameters)
    runner = context.runner.select_runner_for_size(storage.get_total_size(version.totals_paths))
    hash_ranges = ALL_HASHES.split(manifest.totals_part_count)
    totals = [
        TotalsPart(runner.stage_file(path), None, "", hash_range, [])
        for path, hash_range in zip(version.totals_paths, hash_ranges, strict=True)
    ]
    shards = partition_classes(
        method.statistics.entry_counts, context.settings.memory_bytes, manifest.settings.get("shards")
    )
    parameters = replace(method.compute_parameters(), aliases=_get_class_aliases(manifest))
    directory = storage.make_unique_path(context.work_directory, ".dictionary")
    paths = write_dictionary(runner, statistics, method, parameters, shards, totals, directory)
    return DictionaryFiles(
        parameters=f"{directory}/{PARAMETERS_FILE}",
        vocabulary=paths[VOCABULARY_FILE],
        shards=tuple(paths[format_shard_name(index)] for index in range(len(shards))),
    )


def _get_class_aliases(manifest: Manifest) -> dict[str, str]:
    """Map each label that the version counted under another name to that class."""
    classes = {normalize_label(label): label for label in manifest.class_counts}
    classes |= {old: classes[new] for old, new in manifest.label_renames.items() if new in classes}
    return {label: stored for label, stored in classes.items() if label not in manifest.class_counts}
