"""A model directory: adding and listing its versions, and choosing the current one."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec

from nbayes import storage
from nbayes.errors import ModelError, SettingError, UnsupportedFormatVersionError
from nbayes.messages import get_logger
from nbayes.output.destination import ProtectedInput, validate_outside_model
from nbayes.registry.promotion_log import PromotionLog, PromotionLogEntry
from nbayes.registry.version import (
    INPUTS_FILE,
    MANIFEST_FILE,
    FormatHeader,
    ModelVersion,
    TrainingInputs,
    list_sequence_numbers,
    read_versioned_json,
)
from nbayes.storage import ReadPermissions
from nbayes.storage.blocks import FORMAT_VERSION
from nbayes.storage.reserved_names import MODEL_ENTRIES, MODEL_MARKER

log = get_logger(__name__)


class ModelMarker(FormatHeader, rename={"created_directory": "made_folder"}):
    """The content of nbayes.json, which marks a directory as a model."""

    created_directory: bool = False  # False if the directory existed before the model


class ModelRegistry:
    """The versions and the promotion log of the model at `path`."""

    def __init__(self, path: storage.Path) -> None:
        self.path = storage.make_absolute(path)
        self.promotion_log = PromotionLog(self.path)

    def initialize(self, permissions: ReadPermissions) -> None:
        """Mark a new or empty directory as a model. Any other is an error, as pruning deletes files."""
        info = storage.stat(self.path)
        entries = storage.list_directory(self.path) if info and info.is_directory else []
        names = [storage.get_name(entry.path) for entry in entries]
        if MODEL_MARKER in names:
            self._read_marker()
        elif (info and not info.is_directory) or not all(name.startswith(".") for name in names):
            raise SettingError(f"{self.path} exists and is not a model. Name a new or empty directory.")
        else:
            validate_outside_model(self.path)
            marker = ModelMarker(FORMAT_VERSION, created_directory=not info)
            path = f"{storage.resolve_links(self.path)}/{MODEL_MARKER}"
            storage.write_json(path, marker, permissions=permissions, durable=True)

    def delete(self) -> None:
        """Delete the model, as after a failed first training. A directory that the user created remains."""
        marker = self._read_marker()
        for name in reversed(MODEL_ENTRIES):
            storage.remove(f"{self.path}/{name}")
        if marker.created_directory and not storage.list_directory(self.path):
            storage.remove(storage.resolve_links(self.path))

    def exists(self) -> bool:
        return storage.exists(f"{self.path}/{MODEL_MARKER}")

    def get_version(self, number: int | None = None) -> ModelVersion:
        """Return version `number`, or the current version if it is None."""
        self._read_marker()
        if number is None:
            last_entry = self.promotion_log.read_last_entry()
            if last_entry is None or last_entry.current is None:
                raise ModelError(f"{self.path} has no current version. Train a model, or promote one.")
            number = last_entry.current
        version = ModelVersion.from_number(self.path, number)
        if not storage.exists(version.directory):
            raise ModelError(f"{self.path} has no version {number}: {version.directory} is missing.")
        return version

    def list_versions(self) -> list[ModelVersion]:
        """Return the stored versions, oldest first. A version is stored once it has a manifest."""
        self._read_marker()
        versions = (ModelVersion.from_number(self.path, number) for number in self._list_version_numbers())
        return [version for version in versions if storage.exists(f"{version.directory}/{MANIFEST_FILE}")]

    def list_unfinished_versions(self) -> list[ModelVersion]:
        """Return the versions without a manifest: being stored or deleted, or left so by a dead run."""
        numbers = set(self._list_version_numbers())
        numbers.difference_update(
            [version.number for version in self.list_versions()], self.list_served_versions()[-1:]
        )
        return [ModelVersion.from_number(self.path, number) for number in numbers]

    def list_recent_versions(self) -> list[ModelVersion]:
        """Return the current version and the newest version, where they exist."""
        versions = self.list_versions()
        current_numbers = self.list_served_versions()[-1:]
        return [
            version for version in versions if version.number in current_numbers or version is versions[-1]
        ]

    def list_served_versions(self) -> list[int]:
        """Return stored versions that served and weren't rolled back from, ending with the current one."""
        stack: list[int] = []
        for entry in self.promotion_log.read_entries():
            if entry.action == "rolled back" and entry.version in stack:
                del stack[stack.index(entry.version) + 1 :]
            elif entry.current and [entry.current] != stack[-1:]:
                stack = [number for number in stack if number != entry.current] + [entry.current]
        stored_numbers = set(self._list_version_numbers())
        return [number for number in stack if number in stored_numbers]

    def get_protected_training_data(self) -> ProtectedInput:
        """Return the most recent training data, which output must not overwrite or add to."""
        files = []
        patterns = set()
        for version in self.list_recent_versions() if self.exists() else ():
            with suppress(ModelError, PermissionError):
                files += version.inputs.files
                patterns.update(version.inputs.patterns)
        patterns.update(
            file.path.removesuffix(f"/{file.relative_path}") for file in files if file.relative_path
        )
        return ProtectedInput("the training data", sorted(patterns), files)

    def add_version(
        self,
        files: Mapping[str, str],
        inputs: TrainingInputs,
        manifest: FormatHeader,
        permissions: ReadPermissions,
        pin: Callable[[int], None],
    ) -> ModelVersion:
        """Move `files` (name → path) in as the next version. `pin` gets each number before it is claimed."""
        version = self._claim_next_version(inputs, permissions, pin)
        marker = self._read_marker()
        if marker.format_version < FORMAT_VERSION:  # so that older releases don't modify the model
            marker.format_version = FORMAT_VERSION
            storage.write_json(f"{self.path}/{MODEL_MARKER}", marker, durable=True)
        storage.move_into(version.directory, files, permissions, durable=True)
        storage.write_json(
            f"{version.directory}/{MANIFEST_FILE}", manifest, permissions=permissions, durable=True
        )
        return version

    def promote(self, number: int | None = None) -> ModelVersion:
        """Make version `number`, or else the newest version, current, regardless of the promotion gate."""
        if number is None:
            number = max((version.number for version in self.list_versions()), default=None)
        version = self.get_version(number)
        if corruption := version.find_corruption():
            raise ModelError(f"Version {version.number} can't serve. {corruption}")
        self.promotion_log.append_entry(
            lambda last_entry: PromotionLogEntry.for_version(
                version, "promoted", last_entry, ["promoted by hand"]
            )
        )
        return version

    def roll_back(self) -> PromotionLogEntry:
        """Make the previous intact version current, and pin it until a manual promotion."""
        self._read_marker()
        if entry := self.promotion_log.append_entry(self._create_rollback_entry):
            return entry
        raise ModelError(f"{self.path} has no earlier version to go back to.")

    def can_roll_back(self) -> bool:
        return self._create_rollback_entry(self.promotion_log.read_last_entry()) is not None

    def roll_back_if_corrupt(self, *, thorough: bool) -> None:
        """If the current version is corrupt, make the previous intact version current."""

        def create_entry(last_entry: PromotionLogEntry | None) -> PromotionLogEntry | None:
            if last_entry and last_entry.current:
                current = ModelVersion.from_number(self.path, last_entry.current)
                if corruption := current.find_corruption(thorough=thorough):
                    log.warning("%s", corruption)
                    return self._create_rollback_entry(last_entry, thorough)
            return None

        if entry := self.promotion_log.append_entry(create_entry):
            log.warning("Version %d serves until there is a new one.", entry.version)

    def _create_rollback_entry(
        self, last_entry: PromotionLogEntry | None, thorough: bool = False
    ) -> PromotionLogEntry | None:
        """Return the entry for a rollback, or None if no earlier served version is intact."""
        if not (last_entry and last_entry.current):
            return None
        current = ModelVersion.from_number(self.path, last_entry.current)
        for number in reversed(self.list_served_versions()):
            version = ModelVersion.from_number(self.path, number)
            if version != current and not version.find_corruption(thorough=thorough):
                entry = PromotionLogEntry.for_version(version, "rolled back", last_entry, [])
                if not current.find_corruption(thorough=thorough):
                    return entry
                # The training data is not in doubt, so the next version may be promoted as usual.
                reasons = [f"version {current.number} is damaged"]
                return msgspec.structs.replace(entry, is_pinned=last_entry.is_pinned, reasons=reasons)
        return None

    def _claim_next_version(
        self, inputs: TrainingInputs, permissions: ReadPermissions, pin: Callable[[int], None]
    ) -> ModelVersion:
        """The exclusive creation of a version's inputs file claims its number."""
        number = max(
            [
                0,
                *self._list_version_numbers(),
                *(entry.version for entry in self.promotion_log.read_entries()),
            ]
        )
        while True:
            number += 1
            pin(number)
            version = ModelVersion.from_number(self.path, number)
            path = f"{version.directory}/{INPUTS_FILE}"
            with suppress(FileExistsError):
                storage.write_json(path, inputs, overwrite=False, permissions=permissions, durable=True)
                return version

    def _read_marker(self) -> ModelMarker:
        """Return the marker, or raise if there is no model or its format version is unsupported."""
        if not self.exists():
            problem = (
                f"not a model, as {MODEL_MARKER} is missing" if storage.exists(self.path) else "no such model"
            )
            raise ModelError(f"{self.path}: {problem}.")
        try:
            return read_versioned_json(f"{self.path}/{MODEL_MARKER}", ModelMarker)
        except UnsupportedFormatVersionError:
            raise
        except (ModelError, PermissionError):  # Each version's manifest has a format version too.
            return ModelMarker(FORMAT_VERSION)

    def _list_version_numbers(self) -> list[int]:
        return list_sequence_numbers(f"{self.path}/versions")
