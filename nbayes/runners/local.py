"""Running jobs in this process, on this machine's cores."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from nbayes.config.resources import Resources
from nbayes.config.settings import Settings
from nbayes.jobs.base import Job, JobConfig, KeyValueProtocol, TaskProtocol
from nbayes.messages import get_logger
from nbayes.readers.splits import Split
from nbayes.runners.base import Item, JobOutput, Runner
from nbayes.runtime.process import release_memory

log = get_logger(__name__)

MIN_SPLIT_BYTES = 4 << 20


class LocalRunner(Runner):
    """Runs each job in one mapper, whose threads share the dictionary and one start-up."""

    runs_jobs_sequentially = True
    destination_type = "file"

    def __init__(self, settings: Settings, work_directory: str) -> None:
        self.resources = Resources(f"{work_directory}/scratch", settings.thread_count, settings.memory_bytes)

    def run(
        self, job: type[Job], context: Any, tasks: Sequence[Any], key_count: int = 1, instance: int = 0
    ) -> JobOutput:
        start_time = time.monotonic()
        worker = job.from_config(JobConfig(self.resources, context))
        # Keys and values are serialized and sorted as on Hadoop, so that both runners give the same result.
        protocol = KeyValueProtocol()
        inputs = (TaskProtocol().read(TaskProtocol().write(None, task)) for task in tasks)
        lines = [protocol.write(key, value) for key, value in worker.map_pairs(inputs)]
        if job.reducer is not Job.reducer:
            lines.sort(key=lambda line: line.partition(b"\t")[0])
            lines = [
                protocol.write(key, value) for key, value in worker.reduce_pairs(map(protocol.read, lines))
            ]
        del worker
        release_memory()
        log.debug("%s: %.2f s", job.__name__, time.monotonic() - start_time)
        return list(map(protocol.read, lines))

    def run_concurrently(self, *stages: Callable[[], Any]) -> list[Any]:
        return [stage() for stage in stages]  # Each already uses every core, and the whole memory budget.

    def get_split_bytes(self, total_bytes: int) -> int:
        return max(MIN_SPLIT_BYTES, total_bytes // self.resources.thread_count + 1)

    def partition_tasks(self, items: Sequence[Item], sizes: Sequence[int]) -> list[list[Item]]:
        return [list(items)]

    def get_hash_range_count(self, input_bytes: int) -> int:
        return 1

    def select_runner_for_size(self, input_bytes: int) -> Runner:
        return self

    def stage_file(self, path: str) -> str:
        return path

    def stage_split(self, split: Split) -> Split:
        return split

    def clean_up(self) -> None:
        """Do nothing, since the scratch directory is inside the work directory."""
