"""Planning a prediction run: the model version, input splits, scoring passes and destination."""

import msgspec

from nbayes import storage
from nbayes.config.settings import Settings
from nbayes.errors import FileErrors
from nbayes.metrics.curves import CURVE_RANK_COUNT
from nbayes.model.dictionary.files import DictionaryFiles
from nbayes.output.destination import Destination, ProtectedInput
from nbayes.output.formatter import OutputColumns
from nbayes.pipeline.context import RunContext
from nbayes.pipeline.inbox.commit_log import PendingFiles
from nbayes.pipeline.training.count_cache import CountCache
from nbayes.pipeline.training.row_selection import plan_labelled_partitions, select_rows
from nbayes.readers.inference.prediction_request import make_prediction_request
from nbayes.readers.splits import InputFile, Partition, Split
from nbayes.registry.leases import pin_version
from nbayes.registry.version import ModelVersion
from nbayes.schema.definition import ColumnRequest
from nbayes.scoring.dictionary import Dictionary
from nbayes.storage import OWNER
from nbayes.storage.base import ReadPermissions

MIN_BLOCK_BYTES = 512 << 10
ENCODED_DISK_FACTOR = 3  # The rows that the first pass encodes may take this many memory budgets of disk.


class PredictionPlan(msgspec.Struct):
    """What a prediction run reads and writes, fixed before the first scoring pass."""

    version: int
    passes: list[tuple[str, ...]]  # the shard paths of each pass; empty if there is nothing to score
    splits: list[Split]
    request: ColumnRequest
    columns: OutputColumns
    destination: Destination | None  # None for an evaluation
    permissions: ReadPermissions
    file_errors: FileErrors  # the invalid files so far, if those are skipped
    pending_files: PendingFiles | None  # if only an inbox's new rows are scored
    block_bytes: int  # see ScoringContext
    max_encoded_ratio: float  # see ScoringContext
    encoded_list_path: str  # where the first pass lists its files of encoded rows
    training_files: list[str]  # in an evaluation, the names of the files that the version was trained on
    dictionary: DictionaryFiles


def plan_prediction(context: RunContext, output: str | None, join_shards: bool = True) -> PredictionPlan:
    """Return a plan to score all the context's files. With no `output`, the run is an evaluation."""
    files = context.source.list_files()
    destination = None
    if output is not None:
        protected = [
            ProtectedInput("the input", context.source.patterns, files),
            context.registry.get_protected_training_data(),
        ]
        destination = Destination.for_predictions(output, protected)
    version = context.registry.get_version(context.settings.version)
    return plan_scoring(context, version, files, destination, join_shards=join_shards)


def plan_scoring(
    context: RunContext,
    version: ModelVersion,
    files: list[InputFile],
    destination: Destination | None,
    *,
    file_errors: FileErrors = None,
    pending_files: PendingFiles | None = None,
    join_shards: bool = True,
) -> PredictionPlan:
    """Pin `version`, divide `files` into splits, match their columns to the model's, and return the plan."""
    pin_version(context.work_directory, version.number)
    manifest = version.manifest
    schema = manifest.prediction_schema
    settings = manifest.get_prediction_settings(context.settings)
    input_bytes = sum(file.size for file in files)
    override_partitions: list[Partition] = []
    if destination:
        split_bytes = context.runner.get_split_bytes(input_bytes)
        partitions = context.source.plan_partitions(
            files, settings, split_bytes, schema, is_inbox=pending_files is not None
        )
    else:
        partitions, override_partitions = plan_labelled_partitions(context, files, schema=schema)
    request = make_prediction_request(
        partitions, settings, schema, not destination, file_errors, manifest.columns.absent
    )
    permissions = OWNER
    if not destination:
        cache = CountCache(context.work_directory)
        selection = select_rows(context, partitions + override_partitions, request.schema, cache, OWNER)
        partitions = selection.partitions
        settings = msgspec.structs.replace(settings, top=CURVE_RANK_COUNT)
    elif destination.type != "stream":
        permissions = context.get_output_permissions(files, destination.path, version)
    passes = group_shards_into_passes(context, version.dictionary_files, join_shards) if partitions else []
    # Encoded rows are larger than the input, so reusing them pays only while the page cache can hold them.
    reuses_encoding = (
        len(passes) > 1 and context.runner.runs_jobs_sequentially and 0 < input_bytes <= settings.memory_bytes
    )
    return PredictionPlan(
        version=version.number,
        passes=passes,
        splits=[split for partition in partitions for split in partition.splits],
        request=request,
        columns=OutputColumns.from_settings(
            settings,
            manifest.decision_policy,
            len(manifest.class_counts),
            version.number if pending_files else None,
        ),
        destination=destination,
        permissions=permissions,
        file_errors=file_errors,
        pending_files=pending_files,
        block_bytes=_choose_block_bytes(version.dictionary_files, settings),
        max_encoded_ratio=ENCODED_DISK_FACTOR * settings.memory_bytes / input_bytes if reuses_encoding else 0,
        encoded_list_path=storage.make_unique_path(context.work_directory, ".encoded"),
        training_files=[] if destination else _find_training_files(version, files),
        dictionary=version.dictionary_files,
    )


def group_shards_into_passes(
    context: RunContext, files: DictionaryFiles, join_shards: bool = True
) -> list[tuple[str, ...]]:
    """Return each pass's shard paths. With `join_shards`, shards that fit in memory together share one."""
    group_size = 1
    if join_shards and len(files.shards) > 1:
        group_size = Dictionary(files, context.settings.memory_bytes).count_joinable_shards()
    return [files.shards[start : start + group_size] for start in range(0, len(files.shards), group_size)]


def _choose_block_bytes(files: DictionaryFiles, settings: Settings) -> int:
    if Dictionary(files, settings.memory_bytes).fits_in_memory():
        return MIN_BLOCK_BYTES
    # The dictionary is then read once for each block, so blocks are as large as memory allows.
    return max(MIN_BLOCK_BYTES, settings.memory_bytes // 48 // settings.thread_count)


def _find_training_files(version: ModelVersion, files: list[InputFile]) -> list[str]:
    """Return the names of those `files` that match a training file in base name, size and mtime."""
    keys = {(storage.get_name(file.path), file.size, file.modified) for file in version.inputs.files}
    return [file.name for file in files if (storage.get_name(file.path), file.size, file.modified) in keys]
