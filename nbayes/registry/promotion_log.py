"""The promotion log: a file per promotion, refusal or rollback. The last names the current version."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import msgspec

from nbayes import storage
from nbayes.errors import ModelError
from nbayes.messages import get_logger
from nbayes.metrics.gate_metrics import GateMetrics
from nbayes.registry.version import MANIFEST_FILE, ModelVersion, list_sequence_numbers

log = get_logger(__name__)

PromotionAction = Literal["promoted", "refused", "rolled back"]


class PromotionLogEntry(
    msgspec.Struct,
    frozen=True,
    rename={"is_pinned": "held", "gate_metrics": "figures", "was_compared": "compared"},
):
    """One decision about a version. It repeats the version's main metrics, as it outlives the version."""

    time: datetime
    action: PromotionAction
    version: int
    current: int | None  # the version that serves from now on
    is_pinned: bool  # After a return to an older version, only a manual promotion changes `current`.
    reasons: list[str]
    rows: int
    accuracy: float | None
    gate_metrics: GateMetrics | None = None
    live_accuracy: float | None = None
    # Whether the gate compared it with its predecessors. If not, it is the oldest baseline for later ones.
    was_compared: bool = False

    @classmethod
    def for_version(
        cls,
        version: ModelVersion,
        action: PromotionAction,
        last_entry: "PromotionLogEntry | None",
        reasons: list[str],
        was_compared: bool = False,
    ) -> "PromotionLogEntry":
        """Return the entry that records `action` on `version`, to follow `last_entry`."""
        previous = last_entry.current if last_entry else None
        if action == "refused":
            is_pinned = last_entry is not None and last_entry.is_pinned
        else:
            is_pinned = action == "rolled back" or version.number < (previous or 0)
        manifest = version.manifest
        return cls(
            time=datetime.now(UTC),
            action=action,
            version=version.number,
            current=previous if action == "refused" else version.number,
            is_pinned=is_pinned,
            reasons=reasons,
            rows=manifest.rows.used,
            accuracy=manifest.metrics.accuracy if manifest.metrics else None,
            gate_metrics=manifest.gate_metrics,
            live_accuracy=manifest.live.metrics.accuracy if manifest.live else None,
            was_compared=was_compared,
        )


class PromotionLog:
    """The promotion log of the model at `model_path`."""

    def __init__(self, model_path: str) -> None:
        self._model_path = model_path
        self._directory = f"{model_path}/journal"

    def read_entries(self) -> list[PromotionLogEntry]:
        """Return every readable entry, oldest first."""
        entries = []
        for path in self._list_paths():
            with suppress(ModelError, PermissionError):
                entries.append(storage.read_json(path, PromotionLogEntry))
        return entries

    def read_last_entry(self) -> PromotionLogEntry | None:
        """Return the last entry. A corrupt one is skipped, as if it had never been written."""
        for path in reversed(self._list_paths()):
            try:
                return storage.read_json(path, PromotionLogEntry)
            except ModelError as error:
                log.warning("%s The previous entry applies.", error)
        return None

    def append_entry(
        self, create_entry: Callable[[PromotionLogEntry | None], PromotionLogEntry | None]
    ) -> PromotionLogEntry | None:
        """Append and return `create_entry(last entry)`, unless it is None. Retries if another run is first.

        Only one writer can create the next file, so no lock is needed, and none can be left behind.
        """
        while True:
            path = self._get_path(max(list_sequence_numbers(self._directory), default=0) + 1)
            if not (entry := create_entry(self.read_last_entry())):
                return None
            version = ModelVersion.from_number(self._model_path, entry.version)
            manifest_info = storage.stat(f"{version.directory}/{MANIFEST_FILE}")
            permissions = manifest_info.permissions if manifest_info else storage.OWNER
            with suppress(FileExistsError):
                storage.write_json(path, entry, overwrite=False, permissions=permissions, durable=True)
                return entry

    def rewrite_entries(self, transform: Callable[[PromotionLogEntry], PromotionLogEntry]) -> None:
        """Replace each entry that `transform` changes. A corrupt entry is emptied, and keeps its number."""
        for path in self._list_paths():
            try:
                entry = storage.read_json(path, PromotionLogEntry)
            except ModelError:
                storage.write_json(path, None, durable=True)
                continue
            if (transformed := transform(entry)) != entry:
                storage.write_json(path, transformed, durable=True)

    def _list_paths(self) -> list[str]:
        return list(map(self._get_path, list_sequence_numbers(self._directory)))

    def _get_path(self, number: int) -> str:
        return f"{self._directory}/{number:06}.json"
