"""`nbayes init`: inferring a schema from sample data, and writing a pipeline config for it."""

import json
import os
import re
import sys
from functools import partial
from importlib import resources

import msgspec
from jinja2 import Environment, StrictUndefined

from nbayes import storage
from nbayes.config.settings import Settings
from nbayes.errors import DataError, SettingError
from nbayes.messages import format_name_list, format_setting, get_logger
from nbayes.output.destination import Destination, ProtectedInput, validate_safe_to_write
from nbayes.readers.discovery import discover_files
from nbayes.readers.formats.registry import PLAIN_FORMATS
from nbayes.readers.inference.column_types import SAMPLED_ROWS, find_numeric_cells, infer_column_type
from nbayes.readers.inference.preview import read_previews
from nbayes.readers.inference.schema import infer_schema
from nbayes.readers.partitioning import plan_partitions
from nbayes.readers.raw_batch import RawBatch
from nbayes.readers.splits import InputFile
from nbayes.schema.column_names import make_column_resolver, normalize_column_name
from nbayes.schema.values import cast_to_text, strip_whitespace

log = get_logger(__name__)

LABEL_KEYWORDS = re.compile(r"\b(label|class|category|target|team|queue|intent|topic|spam|sentiment)\b")


def write_pipeline_config(data: list[str], output: str | None, settings: Settings) -> str:
    """Write a config for the paths `data`, create its inbox directory, and return the config's path.

    That path is `output`, or by default is derived from the name of the first path in `data`.
    """
    patterns = list(map(storage.make_absolute, data))
    files = discover_files(data)
    path = _resolve_config_path(output, patterns[0])
    directory, file_name = os.path.split(path)
    stem = file_name.removesuffix(".toml")
    inbox = f"{directory}/{stem}-inbox"
    protected = [ProtectedInput("the training data", patterns, files)]
    destination = Destination.for_file(path, protected)
    validate_safe_to_write(f"{inbox}/new{os.path.splitext(files[0].path)[1]}", protected)

    settings = msgspec.structs.replace(settings, label=settings.label or _infer_label_column(files, settings))
    schema, _, _ = infer_schema(plan_partitions(files, settings, sys.maxsize), settings)
    defaults = msgspec.structs.asdict(Settings())
    text = _render_config(
        stem=stem,
        data=[_make_relative(pattern, directory) for pattern in data],
        overrides={
            key: value for key, value in msgspec.structs.asdict(settings).items() if value != defaults[key]
        },
        schema=schema,
    )
    os.makedirs(inbox, exist_ok=True)
    with destination.open(storage.EVERYONE) as file:
        file.write(text.encode())
    return path


def _resolve_config_path(output: str | None, data_path: str) -> str:
    stem = re.sub(r"[^\w-]+", "-", storage.get_name(data_path).lstrip(".").partition(".")[0]).strip("-")
    path = os.path.abspath(os.path.expanduser(output or f"{stem or 'classifier'}.toml"))
    if not path.endswith(".toml"):
        raise SettingError(f"{output} must end in .toml.", setting="output", value=output)
    if os.path.lexists(path):
        raise SettingError(f"{path} exists already. Name another file with {format_setting('output')}.")
    return path


def _infer_label_column(files: list[InputFile], settings: Settings) -> str | None:
    """Return the label column, or None if the default applies. Only keywords break a tie between columns."""
    preview = _read_first_preview(files, settings)
    if preview and preview.format == "text" and _has_header(preview):
        preview = _read_first_preview(files, msgspec.structs.replace(settings, format="csv"))
    if not preview or preview.format in PLAIN_FORMATS or make_column_resolver(preview.names)("label"):
        return None
    candidates = _find_label_candidates(preview)
    if len(candidates) != 1:
        raise DataError(
            f"{files[0].name}: which column holds the classes? "
            f"Give {format_setting('label')} one of {format_name_list(candidates or preview.names)}."
        )
    log.info("Taking %r for the column of classes. If it isn't, change the label in the file.", candidates[0])
    return candidates[0]


def _find_label_candidates(preview: RawBatch) -> list[str]:
    """Return the low-cardinality columns named with a keyword, or else the categorical and binary ones."""
    columns = {
        name: strip_whitespace(cast_to_text(column))[:SAMPLED_ROWS].to_list()
        for name, column in preview.columns.items()
    }
    numbers = find_numeric_cells(value for values in columns.values() for value in values)
    class_counts = {name: len(set(values) - {""}) for name, values in columns.items()}
    names = [name for name, values in columns.items() if 1 < class_counts[name] <= len(values) / 2]
    return [name for name in names if LABEL_KEYWORDS.search(normalize_column_name(name))] or [
        name
        for name in names
        if class_counts[name] == 2 or infer_column_type(name, columns[name], numbers) == "categorical"
    ]


def _read_first_preview(files: list[InputFile], settings: Settings) -> RawBatch | None:
    previews = read_previews(plan_partitions(files, settings, sys.maxsize), None)
    return previews[0][1] if previews else None


def _has_header(preview: RawBatch) -> bool:
    """Return whether the first tab-separated line has a unique label and fields of at most two words."""
    labels = cast_to_text(preview.columns["label"])[:SAMPLED_ROWS].to_list()
    [first_text] = cast_to_text(preview.columns["text"])[:1].to_list()
    return labels.count(labels[0]) == 1 and all(len(name.split()) <= 2 for name in first_text.split("\t"))


def _make_relative(path: str, directory: str) -> str:
    """Rebase a relative `path` from the working directory onto `directory`. Other paths are unchanged."""
    return path if re.match(r"[/~]|\w+:/", path) else os.path.relpath(path, directory)


def _render_config(**variables: object) -> str:
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["toml"] = partial(json.dumps, ensure_ascii=False)
    source = (resources.files(__package__) / "pipeline_config.toml.jinja").read_text("utf-8")
    return environment.from_string(source).render(variables)
