"""The view model of the report's templates."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from nbayes.errors import ModelError
from nbayes.readers.rejections import Rejection, RejectionFile
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.promotion_log import PromotionLogEntry
from nbayes.registry.run_records import RunRecord, RunRecords, read_run_records
from nbayes.registry.version import REJECTED_FILE, Manifest, ModelVersion
from nbayes.reports.html.class_data import build_class_data, find_common_values
from nbayes.reports.notices import Notice, Status
from nbayes.reports.status import get_model_status, get_version_status

MAX_LOG_ENTRIES = 90
MAX_REJECTIONS = 100


@dataclass(frozen=True)
class Report:
    """The data of one version's report."""

    version: ModelVersion
    status: Status
    runs: RunRecords  # the runs that `status` describes
    stored_numbers: list[int]  # the versions that haven't been pruned
    promotion_log: list[PromotionLogEntry]
    predecessor: PromotionLogEntry | None  # of the version that was serving when this one reached the gate
    baseline: ModelVersion | None  # the version to compare with
    class_data: dict[str, Any]
    label_issue_run: RunRecord | None  # the last search for label issues, if it used this version

    @classmethod
    def from_registry(
        cls,
        registry: ModelRegistry,
        number: int | None = None,
        against: int | None = None,
        scheduler_notices: Sequence[Notice] = (),
    ) -> "Report":
        """Return the report on version `number`, compared with version `against` or else its predecessor.

        The default is the current version or, if none is serving, the last refused one.
        """
        promotion_log = registry.promotion_log.read_entries()
        runs = read_run_records(registry)
        stored_numbers = [version.number for version in registry.list_versions()]
        default_number = (promotion_log[-1].current or promotion_log[-1].version) if promotion_log else None
        version = registry.get_version(default_number if number is None else number)
        is_default = version.number == default_number
        status = (
            get_model_status(registry, promotion_log, runs, scheduler_notices)
            if is_default
            else get_version_status(registry, promotion_log, version.number)
        )
        predecessor = _find_predecessor(promotion_log, version.number)
        baseline = None if against is None else registry.get_version(against)
        if not baseline and predecessor and predecessor.version in stored_numbers:
            previous = registry.get_version(predecessor.version)
            baseline = None if previous.find_corruption() else previous
        search = runs.get("suspects")
        return cls(
            version=version,
            status=status,
            runs=runs if is_default else {},
            stored_numbers=stored_numbers,
            promotion_log=promotion_log,
            predecessor=predecessor,
            baseline=baseline,
            class_data=build_class_data(version, baseline),
            label_issue_run=(
                search if search and search.status == "done" and search.version == version.number else None
            ),
        )

    @property
    def manifest(self) -> Manifest:
        return self.version.manifest

    @property
    def is_current(self) -> bool:
        return bool(self.promotion_log) and self.promotion_log[-1].current == self.version.number

    @property
    def rejections(self) -> list[Rejection] | None:
        """The first rejected rows, or None if their file is corrupt or missing."""
        file = RejectionFile(f"{self.version.directory}/{REJECTED_FILE}", self.manifest.rows.rejected)
        with suppress(ModelError, OSError):
            return list(islice(file, min(file.rejected_count, MAX_REJECTIONS)))
        return None

    @property
    def suggestions(self) -> dict[str, list[str]]:
        """The values that the interactive form suggests for each categorical column."""
        return find_common_values(self.version, self.manifest.created)

    @property
    def recent_entries(self) -> list[PromotionLogEntry]:
        return self.promotion_log[-MAX_LOG_ENTRIES:]

    @property
    def serving_accuracy_points(self) -> list[tuple[int, float]]:
        """Indices into `recent_entries`, with the held-out accuracy of the version serving after each."""
        accuracies = {
            entry.version: entry.accuracy for entry in self.promotion_log if entry.accuracy is not None
        }
        return [
            (index, accuracies[entry.current])
            for index, entry in enumerate(self.recent_entries)
            if entry.current in accuracies
        ]

    @property
    def live_accuracy_points(self) -> list[tuple[int, float]]:
        """Indices into `recent_entries`, with the live accuracy that was measured at each."""
        # A version's later entries, such as a rollback, repeat the measurement of its first.
        first_entries = {entry.version: entry for entry in reversed(self.promotion_log)}
        return [
            (index, entry.live_accuracy)
            for index, entry in enumerate(self.recent_entries)
            if entry.live_accuracy is not None and first_entries[entry.version] is entry
        ]

    @property
    def accepted_indices(self) -> set[int]:
        """The indices of the `recent_entries` that are not refusals."""
        return {index for index, entry in enumerate(self.recent_entries) if entry.action != "refused"}

    @property
    def coverage_points(self) -> dict[float, tuple[float, float]]:
        """Coverage and accuracy by minimum probability, without repeated points."""
        points: dict[float, tuple[float, float]] = {}
        for point in self.manifest.metrics.coverage if self.manifest.metrics else ():
            if point.accuracy is not None and (point.coverage, point.accuracy) not in points.values():
                points[point.min_probability] = (point.coverage, point.accuracy)
        return points

    @property
    def held_out_counts(self) -> dict[str, int]:
        """The number of held-out rows in each class."""
        metrics = self.manifest.metrics
        return {entry.label: entry.support for entry in metrics.classes} if metrics else {}


def _find_predecessor(promotion_log: list[PromotionLogEntry], number: int) -> PromotionLogEntry | None:
    serving_entry = None
    for entry in promotion_log:
        if entry.version == number:
            return serving_entry
        if entry.version == entry.current:
            serving_entry = entry
    return None
