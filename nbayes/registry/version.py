"""One version of a model: its manifest, its list of inputs, and the paths of its other files."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from nbayes import storage
from nbayes.config.label_values import normalize_label
from nbayes.config.settings import Settings
from nbayes.errors import ModelError, UnsupportedFormatVersionError
from nbayes.features.terms import FeatureSpec
from nbayes.metrics.classification import Metrics
from nbayes.metrics.gate_metrics import GateMetrics
from nbayes.model.decision_policy import DecisionPolicy
from nbayes.model.dictionary.files import DictionaryFiles
from nbayes.readers.splits import InputFile
from nbayes.schema.column_names import normalize_column_name
from nbayes.schema.definition import ColumnHistory, Schema
from nbayes.storage.blocks import BlockFile, validate_format_version

if TYPE_CHECKING:
    from nbayes.counts.sample_index import SampleIndex

MANIFEST_FILE = "manifest.json"
INPUTS_FILE = "inputs.json"
REJECTED_FILE = "rejected.jsonl"
STATISTICS_FILE = "statistics"
SAMPLE_INDEX_FILE = "validation"  # the sample index


class FormatHeader(msgspec.Struct):
    """The common field of the manifest and the marker, which is read first to detect a newer format."""

    format_version: int


class RowCounts(
    msgspec.Struct, omit_defaults=True, rename={"label_overrides": "corrections", "zero_weight": "weightless"}
):
    used: int
    rejected: int
    unlabelled: int
    superseded: int
    too_old: int = 0  # by their time column
    label_overrides: int = 0
    zero_weight: int = 0
    skipped: int = 0  # lines that are not rows


class LiveAccuracy(msgspec.Struct):
    """The prequential metrics of `version`: on newly labelled rows, before training on them."""

    version: int
    metrics: Metrics


class Manifest(
    FormatHeader,
    rename={
        "class_counts": "documents",
        "term_count": "terms",
        "entry_count": "pairs",
        "shard_count": "shards",
        "totals_part_count": "totals_parts",
        "gate_metrics": "figures",
        "unknown_term_fractions": "unknown_shares",
        "decision_policy": "decisions",
        "class_weights": "weights",
    },
):
    """A version's manifest.json: its settings, sizes and metrics."""

    nbayes_version: str
    created: datetime  # when its input files were listed
    digest: str  # of its inputs and settings: equal digests imply equal models
    settings: dict[str, Any]  # the non-default settings that affect the model
    method: str
    spec: FeatureSpec
    choices: dict[str, Any]  # what tuning chose
    rows: RowCounts
    class_counts: dict[str, int]
    term_count: int
    entry_count: int
    shard_count: int
    totals_part_count: int
    metrics: Metrics | None  # on held-out rows, if there were any
    # Format 1 has none of these.
    gate_metrics: GateMetrics | None = None
    live: LiveAccuracy | None = None  # on the rows that are new in this version
    columns: ColumnHistory = msgspec.field(default_factory=ColumnHistory)
    changes: list[str] = []  # messages about changed columns and classes
    # By feature group: the Good-Turing estimate of the fraction of new rows' terms that are unknown.
    unknown_term_fractions: list[float] = []
    decision_policy: DecisionPolicy = DecisionPolicy()
    class_weights: dict[str, int] = {}  # by class, in WEIGHT_UNIT, if rows have weights

    @property
    def label_renames(self) -> dict[str, str]:
        """The `rename` that it was trained with, normalized as in `Settings.label_renames`."""
        renames = self.settings.get("rename", {})
        return {normalize_label(old): normalize_label(new) for old, new in renames.items()}

    @property
    def prediction_schema(self) -> Schema:
        return msgspec.structs.replace(
            self.spec.schema,
            classes=(*self.class_counts, *self.label_renames),
            known_columns=(*self.columns.seen, *self.settings.get("ignore", ())),
        )

    def has_same_settings(self, other: "Manifest", names: Iterable[str]) -> bool:
        return all(self.settings.get(name) == other.settings.get(name) for name in names)

    def get_prediction_settings(self, settings: Settings) -> Settings:
        """Return `settings` without the `ignore` columns of training, which new data needn't have."""
        ignored_in_training = {normalize_column_name(name) for name in self.settings.get("ignore", ())}
        ignore = tuple(
            name for name in settings.ignore if normalize_column_name(name) not in ignored_in_training
        )
        return msgspec.structs.replace(settings, ignore=ignore)


class TrainingInputs(
    msgspec.Struct,
    kw_only=True,
    dict=True,
    rename={"row_statistics_keys": "surveys", "count_keys": "counts", "label_override_paths": "corrections"},
):
    """What a version was trained on."""

    files: list[InputFile]
    # These three are cache keys, one for each source.
    row_statistics_keys: list[str]
    count_keys: list[str]
    row_keys: list[str]
    patterns: list[str] = []  # the input files, directories and globs, as absolute paths
    label_override_paths: list[str] = []  # the files that only override other files' labels

    @property
    def cache_keys(self) -> list[str]:
        return self.row_statistics_keys + self.count_keys + self.row_keys

    def contains(self, file: InputFile) -> bool:
        """Return whether `file` is one of these inputs, and is unchanged."""
        return (file.path, file.change_token) in self._file_identities

    @cached_property
    def _file_identities(self) -> set[tuple[str, str | None]]:
        return {(file.path, file.change_token) for file in self.files}


@dataclass(frozen=True)
class ModelVersion:
    """One stored version. Its manifest and inputs are read on first use."""

    number: int
    directory: str

    @classmethod
    def from_number(cls, model_path: str, number: int) -> "ModelVersion":
        return cls(number, f"{model_path}/versions/{number:06}")

    @cached_property
    def manifest(self) -> Manifest:
        return read_versioned_json(f"{self.directory}/{MANIFEST_FILE}", Manifest)

    @cached_property
    def inputs(self) -> TrainingInputs:
        try:
            return storage.read_json(f"{self.directory}/{INPUTS_FILE}", TrainingInputs)
        except FileNotFoundError as error:
            raise ModelError(f"{error.filename} is missing.") from None

    @property
    def dictionary_files(self) -> DictionaryFiles:
        return DictionaryFiles.from_directory(self.directory, self.manifest.shard_count)

    @cached_property
    def sample_index(self) -> "SampleIndex":
        from nbayes.counts.sample_index import SampleIndex

        return SampleIndex.read(f"{self.directory}/{SAMPLE_INDEX_FILE}")

    @property
    def statistics_path(self) -> str:
        return f"{self.directory}/{STATISTICS_FILE}"

    @property
    def totals_paths(self) -> list[str]:
        return [
            f"{self.directory}/{format_totals_name(part)}" for part in range(self.manifest.totals_part_count)
        ]

    def get_permissions(self, destination: str) -> storage.ReadPermissions:
        """Return the read permissions for a file at `destination` that is derived from this version."""
        info = storage.stat(f"{self.directory}/{MANIFEST_FILE}")
        return storage.get_effective_permissions({info.path: info.permissions} if info else {}, destination)

    def find_corruption(self, *, thorough: bool = False) -> str | None:
        """Return the error message of a corrupt or missing file, if any. `thorough` reads every block."""
        try:
            _ = self.inputs
            paths = (
                *self.dictionary_files.paths,
                *self.totals_paths,
                self.statistics_path,
                f"{self.directory}/{SAMPLE_INDEX_FILE}",
            )
            for file in storage.map_files(BlockFile, paths):
                if thorough:
                    file.verify()
        except UnsupportedFormatVersionError:
            raise
        except ModelError as error:
            return str(error)
        return None

    def delete(self) -> None:
        # The manifest goes first, so that a partly deleted version is never listed.
        storage.remove(f"{self.directory}/{MANIFEST_FILE}")
        storage.remove(self.directory)


def format_totals_name(part: int) -> str:
    return f"totals-{part:04}"


def list_sequence_numbers(directory: str) -> list[int]:
    """Return the sorted numbers N of the entries of `directory` that are named N or N.json."""
    names = (
        storage.get_name(entry.path).removesuffix(".json") for entry in storage.list_directory(directory)
    )
    return sorted(int(name) for name in names if name.isdecimal())


def read_versioned_json(path: str, struct_type: type[storage.Decoded]) -> storage.Decoded:
    """Read a JSON file, checking its format version first, as a newer format may have other fields."""
    try:
        validate_format_version(path, storage.read_json(path, FormatHeader).format_version)
    except FileNotFoundError:
        raise ModelError(f"{path} is missing.") from None
    return storage.read_json(path, struct_type)
