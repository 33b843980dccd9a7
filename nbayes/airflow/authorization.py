"""What a DAG run's Params may override. Permission to trigger a DAG is not permission to edit its TOML file.

Tasks run with the worker's privileges, so a run can't choose a program, a job configuration or file
permissions, and can name only paths that the TOML file or the Airflow administrator allows.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from nbayes import storage
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.config.settings import get_setting_declarations
from nbayes.errors import NBayesError, SettingError

ALLOW_ALL = "*"  # as the value of Airflow's `[nbayes] allowed_directories`
INPUT_KEYS = ("data", "predict")
PATH_KEYS = (*INPUT_KEYS, "model", "output")
# Defined by exclusion, so that a new setting in this group is not a Param by default.
FILE_ONLY_SETTINGS = tuple(
    setting.name
    for setting in get_setting_declarations("running")
    if setting.name not in ("memory", "threads")
)


def validate_param_names(names: Iterable[str]) -> None:
    """Reject the TOML keys that are neither settings nor paths, such as `notifier`."""
    for name in names:
        if name in PipelineConfig.__struct_fields__ and name not in (*PATH_KEYS, "settings"):
            raise _create_file_only_error(name)


def validate_settings(configured: PipelineConfig, requested: PipelineConfig) -> None:
    """Reject a change to a file-only setting. A run's conf may repeat the file's values."""
    for name in FILE_ONLY_SETTINGS:
        if getattr(requested.settings, name) != getattr(configured.settings, name):
            raise _create_file_only_error(name)


def validate_paths(configured: PipelineConfig, requested: PipelineConfig, airflow_option: str) -> None:
    """Reject a path that is neither the file's value for the same key nor in an allowed directory.

    `airflow_option` is the value of `[nbayes] allowed_directories`.
    """
    if airflow_option.strip() == ALLOW_ALL:
        return
    directories = [*configured.allowed_directories, *_parse_directories(airflow_option)]
    resolved_directories = list(map(storage.resolve_links, directories))
    for key, path in _find_overridden_paths(configured, requested):
        for accessed_path in _find_accessed_paths(key, path, requested):
            if not _is_allowed(key, accessed_path, resolved_directories):
                raise SettingError(
                    f"{accessed_path} doesn't resolve to a path inside an allowed directory "
                    f"({', '.join(directories) or 'there are none'}). To allow it, add a directory to "
                    "`allowed_directories` in the TOML file, or to Airflow's `[nbayes] allowed_directories`.",
                    setting=key,
                    value=path,
                )


def sanitize_run_id(run_id: str) -> str:
    """Convert a run id, which the triggering user chooses, to one path component that is never `..`."""
    return re.sub(r"[^A-Za-z0-9_.-]+|^\.+", "-", run_id)


def _create_file_only_error(name: str) -> SettingError:
    return SettingError(
        "a DAG run can't override this. Set it in the TOML file, and remove it from the run's conf.",
        setting=name,
    )


def _parse_directories(airflow_option: str) -> Iterator[str]:
    for entry in filter(None, map(str.strip, re.split(r"[,\n]", airflow_option))):
        if not re.match(r"[/~]|\w+:/", entry) or ALLOW_ALL in entry:
            raise SettingError(
                "[nbayes] allowed_directories: expected absolute directories separated by commas, "
                f"or only {ALLOW_ALL}, not {entry!r}."
            )
        yield storage.make_absolute(entry)


def _get_paths(config: PipelineConfig, key: str) -> Sequence[str]:
    value = getattr(config, key)
    if key in INPUT_KEYS:
        return value
    return [value] if value else []


def _find_overridden_paths(
    configured: PipelineConfig, requested: PipelineConfig
) -> Iterator[tuple[str, str]]:
    for key in PATH_KEYS:
        configured_paths = _get_paths(configured, key)
        for path in _get_paths(requested, key):
            if not any(_is_same_path(path, configured_path) for configured_path in configured_paths):
                yield key, path


def _find_accessed_paths(key: str, path: str, requested: PipelineConfig) -> Iterator[str]:
    """Yield `path`, then every path through which a symlink could redirect the run's reads or writes.

    This is lazy, so that a directory is listed only after `path` has been accepted.
    """
    from nbayes.readers.discovery import discover_files
    from nbayes.storage.reserved_names import REJECTED_SUFFIX

    yield path
    if not storage.is_local(path):
        return
    if key in INPUT_KEYS:
        with suppress(NBayesError, OSError):  # The stage that reads `path` raises the same error.
            yield from (file.path for file in discover_files([path], {}))
        return
    for directory, subdirectory_names, file_names in os.walk(path):
        entries = (os.path.join(directory, name) for name in subdirectory_names + file_names)
        yield from filter(os.path.islink, entries)
    sidecar_path = requested.get_ad_hoc_suspects_path(path) if key == "model" else path + REJECTED_SUFFIX
    if sidecar_path and (os.path.islink(path) or os.path.islink(sidecar_path)):
        yield sidecar_path


def _is_allowed(key: str, path: str, directories: Sequence[str]) -> bool:
    # A model's label issues and scratch directory are its siblings, so its parent must be allowed too.
    min_depth = 1 if key == "model" else 0
    depths = (_get_depth_below(directory, storage.resolve_links(path)) for directory in directories)
    return path != "-" and any(depth is not None and depth >= min_depth for depth in depths)


def _is_same_path(path: str, other_path: str) -> bool:
    """A symlink to a path is not the same path, since its sidecar files would be in another directory."""
    return _get_depth_below(_resolve_parent(other_path), _resolve_parent(path)) == 0


def _resolve_parent(path: str) -> str:
    if not storage.is_local(path):
        return path
    parent, name = os.path.split(os.path.normpath(path))
    return os.path.join(os.path.realpath(parent), name)


def _get_depth_below(directory: str, path: str) -> int | None:
    """Return the depth of `path` below `directory`, or None if it is outside. Both must be resolved."""
    directory_root, directory_components = _split_path(directory)
    root, components = _split_path(path)
    prefix_length = len(directory_components)
    if components[:prefix_length] == directory_components and _is_same_filesystem(root, directory_root):
        return len(components) - prefix_length
    return None


def _split_path(path: str) -> tuple[str, list[str]]:
    """Split a path into its scheme and authority, which are empty if it is local, and its components."""
    root = "" if storage.is_local(path) else "/".join(path.split("/")[:3])
    return root, [component for component in path.removeprefix(root).split("/") if component]


def _is_same_filesystem(root: str, other_root: str) -> bool:
    """One cluster can be `hdfs://`, `hdfs://nameservice` and `hdfs://host:8020`. No request is sent to it."""
    if root != other_root and root.startswith(storage.HDFS) and other_root.startswith(storage.HDFS):
        with suppress(NBayesError):
            return storage.get_identity(f"{root}/") == storage.get_identity(f"{other_root}/")
    return root == other_root
