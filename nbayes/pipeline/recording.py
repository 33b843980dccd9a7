"""Writing the run records, from which the report shows how a model's last runs ended."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from nbayes import storage
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.errors import NBayesError, format_error
from nbayes.pipeline.context import RunContext
from nbayes.pipeline.training.promote import TrainingResult
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.run_records import RunRecord, RunType, delete_run_record, write_run_record

MAX_ERROR_LENGTH = 4000  # characters

Listener = Callable[[RunRecord], None] | None


@dataclass(frozen=True)
class RunRecorder:
    """Records one run in the model registry. A record that can't be written never fails the run."""

    run_type: RunType
    context: RunContext
    listener: Listener = None  # also receives each record
    stores_records: bool = True  # False for an ad hoc run that only reads the model

    def start(self) -> None:
        """Write a "started" record, which remains if the process is killed."""
        self._publish(RunRecord(self.run_type, self.context.registry.path, datetime.now(UTC), "started"))

    def finish(self, result: msgspec.Struct | None, error: BaseException | None = None) -> None:
        """Record those fields of `result` that a RunRecord has too, and any `error`."""
        record = RunRecord(self.run_type, self.context.registry.path, datetime.now(UTC), "done")
        for name in RunRecord.__struct_fields__:
            if hasattr(result, name):
                setattr(record, name, getattr(result, name))
        if isinstance(result, TrainingResult):
            metrics = self.context.registry.get_version(result.version).manifest.metrics
            record.accuracy = metrics.accuracy if metrics else None
        if error:
            message = format_error(error) if isinstance(error, Exception) else "It was stopped."
            message = message or type(error).__name__
            record.status = "failed"
            record.error = message[:MAX_ERROR_LENGTH].encode(errors="replace").decode()
        self._publish(record)

    @contextmanager
    def record_failure(self) -> Iterator[None]:
        """Record any exception from the block, and re-raise it."""
        try:
            yield
        except BaseException as error:
            self.finish(None, error)
            raise

    def _publish(self, record: RunRecord) -> None:
        if self.listener:
            self.listener(record)
        if self.stores_records:
            with suppress(NBayesError, OSError, UnicodeError):
                self._store(record)

    def _store(self, record: RunRecord) -> None:
        context = self.context
        registry = context.registry
        # A model with an empty promotion log is deleted if its first training fails.
        if not registry.exists() or not (entry := registry.promotion_log.read_last_entry()):
            return
        permissions = registry.get_version(entry.current or entry.version).get_permissions(registry.path)
        if record.error or record.top_label_issues:  # Both can quote the data.
            with suppress(NBayesError, OSError):
                data_permissions = context.get_output_permissions(context.source.list_files(), registry.path)
                permissions = storage.intersect_permissions([permissions, data_permissions])
        if self.run_type == "train":
            record = msgspec.structs.replace(record, patterns=context.source.patterns)
        write_run_record(record, permissions)


def delete_obsolete_run_records(config: PipelineConfig) -> None:
    """Delete the records of run types that `config` no longer has, or a failure would show indefinitely."""
    registry = ModelRegistry(config.model)
    with suppress(NBayesError, OSError):
        if registry.exists() and not config.predict:
            delete_run_record(registry, "predict")
        if registry.exists() and not config.suspects:
            delete_run_record(registry, "suspects")
