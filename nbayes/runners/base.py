"""The interface through which the pipeline runs jobs, locally or on Hadoop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

from nbayes.config.resources import Resources
from nbayes.jobs.base import Job
from nbayes.output.destination import DestinationType
from nbayes.readers.splits import Split

Item = TypeVar("Item")
JobOutput = list[tuple[Any, Any]]  # a job's keys and values


class Runner(ABC):
    """Runs the jobs of one training or prediction. Any process may create another for the same run."""

    resources: Resources
    # Whether jobs run one at a time, so that one can reuse what the previous one has read.
    runs_jobs_sequentially: ClassVar[bool]
    destination_type: ClassVar[
        DestinationType
    ]  # of a pipeline run's predictions, unless the user names a file

    @abstractmethod
    def run(
        self, job: type[Job], context: Any, tasks: Sequence[Any], key_count: int = 1, instance: int = 0
    ) -> JobOutput:
        """Run one mapper for each of `tasks`, and return the job's output.

        `key_count`, the number of expensive shuffle keys, determines the number of reducers.
        `instance` distinguishes concurrent runs of the same job.
        """

    @abstractmethod
    def run_concurrently(self, *stages: Callable[[], Any]) -> list[Any]:
        """Return the results of independent `stages`, run concurrently if that is faster, else in order."""

    @abstractmethod
    def get_split_bytes(self, total_bytes: int) -> int:
        """Return the target split size for `total_bytes` of input."""

    @abstractmethod
    def partition_tasks(self, items: Sequence[Item], sizes: Sequence[int]) -> list[list[Item]]:
        """Return a list of `items` for each mapper, and at least one list. `sizes` are in bytes."""

    @abstractmethod
    def get_hash_range_count(self, input_bytes: int) -> int:
        """Return the number of term hash ranges into which to divide the counts of `input_bytes`."""

    @abstractmethod
    def select_runner_for_size(self, input_bytes: int) -> "Runner":
        """Return the runner for a job that reads `input_bytes`. A small job isn't worth a cluster's delay."""

    @abstractmethod
    def stage_file(self, path: str) -> str:
        """Return a path at which tasks can read the file `path`."""

    @abstractmethod
    def stage_split(self, split: Split) -> Split:
        """Return `split` with paths that tasks can read."""

    @abstractmethod
    def clean_up(self) -> None:
        """Kill the run's remaining jobs, and delete its files outside the work directory."""
