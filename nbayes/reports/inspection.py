"""`nbayes inspect`: a version's sizes, settings, metrics and top terms."""

import math
from datetime import datetime
from typing import Any

import msgspec
import numpy as np

from nbayes.metrics.classification import Metrics
from nbayes.model.decision_policy import DecisionPolicy
from nbayes.registry.version import LiveAccuracy, ModelVersion, RowCounts
from nbayes.reports.top_terms import find_top_terms
from nbayes.schema.definition import Schema
from nbayes.storage.blocks import BlockFile


class ShardSize(msgspec.Struct):
    classes: int
    bytes: int


class Inspection(msgspec.Struct):
    """The output of `nbayes inspect --json`, whose keys are these field names."""

    version: int
    format_version: int
    created: datetime
    method: str
    settings: dict[str, Any]
    choices: dict[str, Any]
    columns: Schema
    rows: RowCounts
    classes: int
    terms: int
    pairs: int  # nonzero (term, class) entries
    shards: int
    bytes_per_pair: float  # of the shards' arrays
    vocabulary_bytes: int
    shard_sizes: list[ShardSize]
    live_accuracy: float | None  # of the previous version, on the rows that are new in this one
    live: LiveAccuracy | None
    changes: list[str]
    expected_accuracy: float | None
    held_out_rows: int
    held_out: Metrics | None
    decisions: DecisionPolicy
    documents: dict[str, int]
    telling_terms: dict[str, list[str]]


def inspect_version(version: ModelVersion, term_count: int) -> Inspection:
    """Return the description of `version`, with up to `term_count` top terms for each class."""
    manifest = version.manifest
    files = version.dictionary_files
    shards = [
        ShardSize(len(file.meta["classes"]), _count_array_bytes(file))
        for file in map(BlockFile, files.shards)
    ]
    return Inspection(
        version=version.number,
        format_version=manifest.format_version,
        created=manifest.created,
        method=manifest.method,
        settings=manifest.settings,
        choices=manifest.choices,
        columns=manifest.spec.schema,
        rows=manifest.rows,
        classes=len(manifest.class_counts),
        terms=manifest.term_count,
        pairs=manifest.entry_count,
        shards=manifest.shard_count,
        bytes_per_pair=round(sum(shard.bytes for shard in shards) / max(1, manifest.entry_count), 2),
        vocabulary_bytes=_count_array_bytes(BlockFile(files.vocabulary)),
        shard_sizes=shards,
        live_accuracy=manifest.live.metrics.accuracy if manifest.live else None,
        live=manifest.live,
        changes=manifest.changes,
        expected_accuracy=manifest.metrics.accuracy if manifest.metrics else None,
        held_out_rows=manifest.metrics.rows if manifest.metrics else 0,
        held_out=manifest.metrics,
        decisions=manifest.decision_policy,
        documents=manifest.class_counts,
        telling_terms=find_top_terms(version, term_count) if term_count else {},
    )


def _count_array_bytes(file: BlockFile) -> int:
    arrays = (array for block in file.blocks for array in block.arrays.values())
    return sum(np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape, _ in arrays)
