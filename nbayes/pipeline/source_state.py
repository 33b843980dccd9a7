"""What a model's data source holds now, and whether a version was trained on rows that it no longer holds."""

from contextlib import suppress

from nbayes.config.settings import parse_settings
from nbayes.errors import ModelError
from nbayes.pipeline.training.file_selection import select_files
from nbayes.readers.data_source import DataSource
from nbayes.readers.sources.factory import create_source
from nbayes.readers.sources.frame import FrameSource, is_frame_file
from nbayes.readers.splits import InputFile
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.run_records import read_run_records
from nbayes.registry.version import ModelVersion


class SourceState:
    """The files that `source` has now, for comparison with the inputs of versions."""

    def __init__(self, source: DataSource) -> None:
        self.source = source
        self._files = source.list_files(file_errors={}, missing_ok=True)
        self._identities = {file.content_identity for file in self._files}

    def find_removed_file(self, version: ModelVersion) -> InputFile | None:
        """Return an input of `version` that may have lost rows: any changed one, as files aren't read."""
        return next(
            (file for file in version.inputs.files if file.content_identity not in self._identities), None
        )

    def find_superseding_file(self, version: ModelVersion) -> InputFile | None:
        """Return a file that is new to `version`, and whose rows may supersede or relabel its rows."""
        if all(map(version.inputs.contains, self._files)):
            return None
        settings = parse_settings(version.manifest.settings)
        row_files, overrides = select_files(self.source, self._files, settings, version)
        candidates = [partition.files[0] for partition in overrides] + (
            row_files if settings.latest_by else []
        )
        return next((file for file in candidates if not version.inputs.contains(file)), None)


def restore_training_source(registry: ModelRegistry, current: ModelVersion) -> DataSource:
    """Return the last training's source. If that training was refused or failed, it isn't that of `current`.

    A frame can't be listed again, so it has the files of `current` if that was trained on it, or else none.
    """
    patterns, version_number = _find_last_training(registry, current)
    if patterns:
        return create_source(patterns)
    return FrameSource(current.inputs.files if version_number == current.number else [])


def _find_last_training(registry: ModelRegistry, current: ModelVersion) -> tuple[list[str], int | None]:
    """Return the last training's patterns, and the number of its version if it has one."""
    promotion_log = registry.promotion_log.read_entries()
    logged_numbers = {entry.version for entry in promotion_log}
    newest = current
    for version in registry.list_versions():
        if version.number > newest.number and version.number in logged_numbers:
            with suppress(ModelError):
                _ = version.inputs  # raises if they are corrupt
                newest = version
    # `NaiveBayes.save` and earlier releases add a version without recording patterns.
    added_time = min(entry.time for entry in promotion_log if entry.version == newest.number)
    record = read_run_records(registry).get("train")
    if record and record.patterns is not None and record.status != "superseded" and record.time >= added_time:
        return record.patterns, record.version
    return _get_patterns(newest), newest.number


def _get_patterns(version: ModelVersion) -> list[str]:
    """Return the training patterns of `version`. Format 1 stores none, so they follow from its files."""
    inputs = version.inputs
    if inputs.patterns or all(map(is_frame_file, inputs.files)):
        return inputs.patterns
    return sorted({file.path.removesuffix(f"/{file.relative_path}") for file in inputs.files})
