"""The run context: a run's inputs, work directory, runner, retries and cached stage results."""

import errno
import fcntl
import itertools
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, wraps
from typing import Any, Literal, TypeVar, cast, get_type_hints

from nbayes import storage
from nbayes.config.settings import Settings
from nbayes.errors import InputChangedError, ModelError, UnsupportedFormatVersionError
from nbayes.messages import get_logger
from nbayes.output.destination import get_destination_type
from nbayes.pipeline.training.count_cache import CountCache
from nbayes.readers.data_source import DataSource
from nbayes.readers.sources.factory import create_source
from nbayes.readers.splits import InputFile, compute_digest
from nbayes.registry.leases import acquire_lease, prune_versions, release_lease
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.version import ModelVersion
from nbayes.runners.base import Runner
from nbayes.runners.factory import create_runner
from nbayes.storage.base import EVERYONE, ReadPermissions, intersect_permissions

log = get_logger(__name__)

MAX_ATTEMPTS = 3  # while the input keeps changing

Result = TypeVar("Result")
StageFunction = TypeVar("StageFunction", bound=Callable[..., Any])


class RunContext:
    """What the stages of one training or prediction share: data, model, settings and a work directory.

    Processes that pass the same `run_id`, as Airflow's tasks do, share the work directory and cache stage
    results in it. Without a `run_id`, the results are cached in memory.
    """

    def __init__(
        self,
        run_type: Literal["train", "predict"],
        data: DataSource | storage.Paths,
        model: storage.Path,
        settings: Settings,
        run_id: str | None = None,
    ) -> None:
        self.source = create_source(data)
        self.registry = ModelRegistry(model)
        self.settings = settings
        self.run_id = run_id
        self.verify_checksums = False  # Once one stored file has proved corrupt, all of them are verified.
        self._is_training = run_type == "train"
        self._stage_results: list[tuple[object, Any]] = []  # each call and its result
        name = run_id or uuid.uuid4().hex
        digest = compute_digest(name, self.source.description, self.registry.path, settings)[:12]
        safe_name = re.sub(r"[^A-Za-z0-9]+", "-", name)[-40:]
        self.work_directory = f"{self.registry.path}/work/{run_type}-{safe_name}-{digest}"

    @cached_property
    def runner(self) -> Runner:
        return create_runner(self.settings, self.work_directory)

    def acquire_lease(self) -> None:
        acquire_lease(self.work_directory, training=self._is_training, one_process=self.run_id is None)

    def get_output_permissions(
        self, files: Sequence[InputFile], destination: str, version: ModelVersion | None = None
    ) -> ReadPermissions:
        """Return who may read an output at `destination` that derives from `files` and `version`."""
        if not self.settings.private:
            return EVERYONE
        file_permissions = self.source.get_permissions(files, destination)
        return intersect_permissions(
            [file_permissions, version.get_permissions(destination) if version else EVERYONE]
        )

    def run_with_retry(self, function: Callable[["RunContext"], Result]) -> Result:
        """Return `function(self)`. Retry if the input changes, or once if training finds a corrupt file."""
        attempts = itertools.count(1)
        while True:
            try:
                return function(self)
            except InputChangedError as error:
                self._clear_stage_results()
                if next(attempts) == MAX_ATTEMPTS:
                    raise
                log.warning("%s Starting again.", error)
            except UnsupportedFormatVersionError:
                raise
            except ModelError:
                if self.verify_checksums or not self._is_training:
                    raise
                self._clear_stage_results()
                self.verify_checksums = True

    def close(self) -> None:
        """End the run's jobs and delete its files. After training, also prune versions and cached counts."""
        self._stage_results.clear()
        if not self.registry.exists():
            return
        ran_jobs = storage.exists(f"{self.work_directory}/scratch") or self.settings.runner == "hadoop"
        try:
            self.runner.clean_up()
        finally:
            release_lease(self.work_directory)
        if self._is_training:
            required_keys = prune_versions(self.registry, self.settings.keep_versions)
            if required_keys is not None:
                CountCache(self.registry.path).prune(required_keys, thorough=ran_jobs)

    def _clear_stage_results(self) -> None:
        self._stage_results.clear()
        storage.remove(f"{self.work_directory}/results")

    def _call_cached_in_memory(self, stage: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        # A digest of a large plan would be slow, whereas tuples compare identical items at once.
        for call, result in self._stage_results:
            if call == (stage, arguments):
                return result
        result = stage(self, *arguments)
        self._stage_results.append(((stage, arguments), result))
        return result

    def _call_cached_on_disk(self, stage: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        path = f"{self.work_directory}/results/{stage.__name__}-{compute_digest(arguments)}.json"
        with _lock_stage_result(path):
            if not storage.exists(path):
                result = stage(self, *arguments)
                with suppress(FileExistsError):  # Another machine finished first, and its result stands.
                    storage.write_json(path, result, overwrite=False)
        return storage.read_json(path, get_type_hints(stage)["return"])


def cache_stage_result(stage: StageFunction) -> StageFunction:
    """Make `stage(context, *arguments)` run only once in a run for the same arguments."""

    @wraps(stage)
    def call_cached(context: RunContext, *arguments: Any) -> Any:
        if context.run_id is None:
            return context._call_cached_in_memory(stage, arguments)
        return context._call_cached_on_disk(stage, arguments)

    return cast(StageFunction, call_cached)


@contextmanager
def _lock_stage_result(result_path: str) -> Iterator[None]:
    """Wait for any other process on this machine that is computing `result_path`.

    The lock only avoids duplicate work, so the block runs without it if the lock file is unusable.
    """
    lock_path = os.path.join(tempfile.gettempdir(), f"nbayes-{compute_digest(result_path)}.lock")
    with ExitStack() as cleanup:
        with suppress(OSError):
            descriptor = os.open(lock_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            cleanup.callback(os.close, descriptor)
            if os.fstat(descriptor).st_uid == os.getuid():  # Another user could hold it indefinitely.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                cleanup.callback(storage.remove, lock_path)
        yield


def open_prediction_context(
    data: DataSource | storage.Paths,
    model: storage.Path,
    output: str | None,
    settings: Settings,
    run_id: str | None = None,
) -> RunContext:
    """Return a prediction's context, whose lease in the model directory keeps its version from pruning.

    If that directory is read-only, the work directory is beside `output`, and the version is unprotected.
    """
    context = RunContext("predict", data, model, settings, run_id)
    context.registry.get_version(settings.version)  # raises if there is no model
    try:
        context.acquire_lease()
    except OSError as error:
        if not isinstance(error, PermissionError) and error.errno != errno.EROFS:
            raise
        parent = tempfile.gettempdir()
        if output and get_destination_type(output) != "stream":
            parent = storage.get_parent(storage.make_absolute(output))
        context.work_directory = f"{parent}/.nbayes-{storage.get_name(context.work_directory)}"
        context.acquire_lease()
    return context
