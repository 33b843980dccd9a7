"""Selecting the labelled rows to use, by `window_days`, `latest_by` and label overrides."""

from itertools import islice

import msgspec
import xxhash

from nbayes import storage
from nbayes.counts.split_counter import RowStatistics, SplitCounts
from nbayes.jobs.row_keys import RowKeys
from nbayes.messages import format_setting_key
from nbayes.pipeline.context import RunContext
from nbayes.pipeline.training.count_cache import CountCache, make_cache_key
from nbayes.pipeline.training.file_selection import select_files
from nbayes.pipeline.training.row_key_table import RowDecisions, RowKeyTable
from nbayes.readers.label_overrides import get_key_column
from nbayes.readers.splits import InputFile, Partition
from nbayes.registry.version import ModelVersion
from nbayes.runtime import progress
from nbayes.schema.definition import ColumnRequest, Schema
from nbayes.storage import ReadPermissions
from nbayes.storage.blocks import Block, BlockFile, write_block

KEYED_SPLIT_BYTES = 128 << 20  # fixed, so that a partition's cached row keys fit its splits in every run


class RowSelection(msgspec.Struct):
    partitions: list[Partition]  # with `Split.selection` set
    checksums: list[str]  # of each partition's selection; a change invalidates its cached counts
    cache_keys: list[str] = []  # of the partitions' row keys
    refusal_reasons: list[str] = []  # for the promotion gate


def plan_labelled_partitions(
    context: RunContext,
    files: list[InputFile],
    current: ModelVersion | None = None,
    schema: Schema | None = None,
) -> tuple[list[Partition], list[Partition]]:
    """Return the partitions of labelled rows and those of label overrides, as `select_files` divides them."""
    settings = context.settings
    row_files, overrides = select_files(context.source, files, settings, current, schema)
    if settings.latest_by or settings.time or overrides:
        split_bytes = KEYED_SPLIT_BYTES
    else:
        split_bytes = context.runner.get_split_bytes(sum(file.size for file in row_files))
    return context.source.plan_partitions(row_files, settings, split_bytes, schema), overrides


def select_rows(
    context: RunContext,
    partitions: list[Partition],
    schema: Schema,
    cache: CountCache,
    permissions: ReadPermissions,
    current: ModelVersion | None = None,
) -> RowSelection:
    """Return `partitions` with each row's status and label, if a setting or an override file affects them."""
    settings = context.settings
    splits = [split for partition in partitions for split in partition.splits]
    matches_keys = settings.latest_by or any(split.is_label_overrides for split in splits)
    if not (matches_keys or settings.time):
        return RowSelection(partitions, checksums=[""] * len(partitions))
    key_column = get_key_column(settings, schema)
    columns = (key_column, settings.time) if settings.time else (key_column,)
    request = ColumnRequest(schema, labelled=True, optional=columns)
    partitions_by_key = {
        make_cache_key(permissions, partition.key, request): partition for partition in partitions
    }
    _cache_row_keys(context, partitions_by_key, request, cache, permissions)
    cache_keys = list(partitions_by_key)
    table = RowKeyTable(splits, _open_row_keys(cache, cache_keys), settings)
    if matches_keys:
        table.validate_keys(key_column)
    decisions = table.decide_rows(table.modification_times)
    table.log_label_overrides(decisions)

    selection = RowSelection(partitions=[], checksums=[], cache_keys=cache_keys)
    if current and settings.latest_by:
        selection.refusal_reasons = _check_modification_times(table, decisions, current, cache, cache_keys)
    blocks = table.iter_selections(decisions)
    for partition in partitions:
        selected, checksum = _write_selections(
            partition, list(islice(blocks, len(partition.splits))), context.work_directory
        )
        selection.partitions.append(selected)
        selection.checksums.append(checksum)
    return selection


def _cache_row_keys(
    context: RunContext,
    partitions_by_key: dict[str, Partition],
    request: ColumnRequest,
    cache: CountCache,
    permissions: ReadPermissions,
) -> None:
    """Run the RowKeys job on the partitions that aren't in `cache`, and add its output."""
    runner = context.runner
    cached_keys = cache.list_keys()
    uncached = {key: partition for key, partition in partitions_by_key.items() if key not in cached_keys}
    if splits := [runner.stage_split(split) for partition in uncached.values() for split in partition.splits]:
        sizes = [split.size for split in splits]
        with progress.show_bar(RowKeys.__name__, sum(sizes)):
            output = runner.run(RowKeys, request, runner.partition_tasks(list(enumerate(splits)), sizes))
        paths = (path for _, path in sorted(output))
        entries = {
            key: SplitCounts(RowStatistics(), list(islice(paths, len(partition.splits))))
            for key, partition in uncached.items()
        }
        cache.put(entries, permissions)


def _open_row_keys(cache: CountCache, cache_keys: list[str]) -> list[BlockFile]:
    return [BlockFile(path) for entry in cache.get(cache_keys) for path in entry.segments]


def _check_modification_times(
    table: RowKeyTable,
    decisions: RowDecisions,
    current: ModelVersion,
    cache: CountCache,
    cache_keys: list[str],
) -> list[str]:
    """Return a refusal reason if superseded rows would be used again only because a file was touched."""
    times_by_name = {_get_relative_name(file): file.modified for file in current.inputs.files}
    previous_times = {
        file.path: times_by_name.get(_get_relative_name(file), file.modified) for file in table.files
    }
    if previous_times == table.modification_times:
        return []
    outdated_keys = set(current.inputs.row_keys).intersection(cache.list_keys()).difference(cache_keys)
    row_counts = table.count_unsuperseded_rows(
        decisions, table.decide_rows(previous_times), _open_row_keys(cache, list(outdated_keys))
    )
    if not row_counts:
        return []
    names = ", ".join(name for name, _ in row_counts.most_common(3))
    return [
        f"files' modification times alone would bring back {row_counts.total():,} superseded rows of {names} "
        f"(give {format_setting_key('time')}, or put dates in the files' names)"
    ]


def _get_relative_name(file: InputFile) -> str:
    return file.relative_path or storage.get_name(file.path)


def _write_selections(partition: Partition, blocks: list[Block], directory: str) -> tuple[Partition, str]:
    """Return `partition` with one of `blocks` for each split, and their checksum: "" if they are no-ops."""
    if not any(block["fates"].any() or len(block["corrected"]) for block in blocks):
        return partition, ""
    splits = []
    for split, block in zip(partition.splits, blocks, strict=True):
        path = storage.make_unique_path(directory, ".selection")
        write_block(path, block)
        splits.append(msgspec.structs.replace(split, selection=path))
    content = b"".join(array.tobytes() for block in blocks for array in block.values())
    return Partition(tuple(splits)), xxhash.xxh3_128_hexdigest(content)
