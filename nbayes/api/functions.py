"""The commands, as functions. Keyword arguments are the settings of docs/settings.md; results are plain data.

Each imports what it needs when called, so that none pays for another's start-up.
"""

from typing import Any

import msgspec

from nbayes.config.settings import parse_settings
from nbayes.registry.model_registry import ModelRegistry
from nbayes.storage import Path


def train(data: Any, model: Path, **settings: Any) -> dict[str, Any]:
    """Train on paths, a frame or an Arrow stream, and return the status. A refusal raises `Refused`."""
    parsed_settings = parse_settings(settings)
    from nbayes.pipeline.run import run_training
    from nbayes.readers.sources.factory import open_source

    with open_source(data) as source:
        run = run_training(source, model, parsed_settings)
    run.raise_error()
    return {name: getattr(run.result, name) for name in ("status", "version", "current", "reasons")}


def predict(data: Any, model: Path, output: Path, **settings: Any) -> dict[str, Any]:
    """Write one prediction for each row of `data` to `output`, and return the row counts."""
    parsed_settings = parse_settings(settings)
    from nbayes.pipeline.prediction.run import predict_files
    from nbayes.readers.sources.factory import open_source

    with open_source(data) as source:
        return msgspec.to_builtins(predict_files(source, model, output, parsed_settings))


def evaluate(data: Any, model: Path, **settings: Any) -> dict[str, Any]:
    """Return the metrics of the model's predictions against the labels in `data`."""
    parsed_settings = parse_settings(settings)
    from nbayes.pipeline.prediction.run import predict_files
    from nbayes.readers.sources.factory import open_source

    with open_source(data) as source:
        result = predict_files(source, model, None, parsed_settings)
    run_fields = {
        name: getattr(result, name)
        for name in ("version", "rejected", "no_evidence", "trained_on", "is_test", "drift")
    }
    return msgspec.to_builtins(result.metrics) | run_fields


def suspects(data: Any, model: Path, output: Path, **settings: Any) -> dict[str, Any]:
    """Write the rows whose labels are probably wrong to `output`, likeliest first, and return the counts."""
    parsed_settings = parse_settings(settings)
    from nbayes.pipeline.label_issues.search import find_label_issues
    from nbayes.readers.sources.factory import open_source

    with open_source(data) as source:
        result = find_label_issues(source, model, output, parsed_settings)
    return msgspec.to_builtins(msgspec.structs.replace(result, top_label_issues=[]))


def inspect(model: Path, *, version: int | None = None, terms: int = 8) -> dict[str, Any]:
    """Return a version's sizes, settings and expected accuracy, and each class's top `terms` terms."""
    from nbayes.reports.inspection import inspect_version

    return msgspec.to_builtins(inspect_version(ModelRegistry(model).get_version(version), terms))


def export(model: Path, output: Path, *, version: int | None = None) -> None:
    """Write the counts as text to the directory `output`: dict1.txt, dict2.txt and terms.txt."""
    from nbayes.reports.export import export_counts

    export_counts(ModelRegistry(model), version, output)


def report(model: Path, *, version: int | None = None, against: int | None = None) -> str:
    """Return the model's report as one HTML document. `against` is a version to compare it with."""
    from nbayes.reports.html.render import render_report

    return render_report(model, version, against)


def list_versions(model: Path) -> list[dict[str, Any]]:
    """Return a summary of each stored version, oldest first."""
    from nbayes.reports.history import list_version_summaries

    return msgspec.to_builtins(list_version_summaries(ModelRegistry(model)))


def promote(model: Path, version: int | None = None) -> int:
    """Serve `version`, or by default the newest, and return its number."""
    return ModelRegistry(model).promote(version).number


def rollback(model: Path) -> int:
    """Serve the previous version until one is promoted manually, and return its number."""
    return ModelRegistry(model).roll_back().version


def purge(model: Path) -> dict[str, Any]:
    """Erase from the model every trace of rows that are no longer in its data. Return what was deleted."""
    from nbayes.pipeline.purge import purge

    return msgspec.to_builtins(purge(ModelRegistry(model)))
