"""The base class, job config and line protocols of the MapReduce jobs.

The shuffle carries references: a task writes its results to uniquely named files and emits their paths.
A killed, retried or speculative attempt therefore has no effect, since only the winner's paths arrive.
"""

import logging
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

import msgspec
from mrjob.job import MRJob

from nbayes import messages, storage
from nbayes.config.resources import Resources
from nbayes.runtime.process import configure_allocator

Context = TypeVar("Context")

SPLIT_KEY = "split"  # prefixes the key of one split's counts, which pass through the reducers to be cached

for _module in ("conf", "hadoop", "runner"):  # They log mrjob's internal steps and directories.
    logging.getLogger(f"mrjob.{_module}").setLevel(logging.ERROR)


class JobConfig(msgspec.Struct, Generic[Context]):
    """What the driver passes to every task of a job."""

    resources: Resources
    context: Context
    # Tasks' error messages name settings as the driver's user gave them.
    uses_option_syntax: bool = msgspec.field(default_factory=lambda: messages.uses_option_syntax)

    def apply(self) -> Self:
        """Configure this process's allocator and messages for the job, and return this config."""
        configure_allocator(self.resources.memory_bytes // self.resources.thread_count)
        messages.uses_option_syntax = self.uses_option_syntax
        return self


class KeyValueProtocol:
    """`key<TAB>value`, both in JSON, which escapes every tab and line break."""

    def read(self, line: bytes) -> tuple[Any, Any]:
        key, value = line.split(b"\t")[:2]
        return msgspec.json.decode(key), msgspec.json.decode(value)

    def write(self, key: Any, value: Any) -> bytes:
        return msgspec.json.encode(key) + b"\t" + msgspec.json.encode(value)


class TaskProtocol:
    """A job's input has a line of JSON for each mapper. Hadoop puts its offset and a tab before it."""

    def read(self, line: bytes) -> tuple[None, Any]:
        return None, msgspec.json.decode(line.rpartition(b"\t")[2])

    def write(self, _: None, task: Any) -> bytes:
        return msgspec.json.encode(task)


class Job(MRJob, Generic[Context]):
    """A job whose mappers each get one task, and whose mappers and reducers all share one `context`."""

    CONTEXT: ClassVar[Any]  # the type as which `context` is decoded
    KEYS_PER_REDUCER = 8  # on a cluster; a job with expensive keys lowers it

    INPUT_PROTOCOL = TaskProtocol
    INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = KeyValueProtocol

    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--job-config", help="the path of the JobConfig file")

    @classmethod
    def from_config(cls, job_config: JobConfig[Context]) -> Self:
        """Return a job for this process. This skips MRJob's argument parser, slower than a small job."""
        job = cls.__new__(cls)
        job._job_config = job_config.apply()
        return job

    @cached_property
    def _job_config(self) -> JobConfig[Context]:
        return storage.read_json(self.options.job_config, JobConfig[self.CONTEXT]).apply()  # type: ignore[name-defined]

    @property
    def context(self) -> Context:
        return self._job_config.context

    @property
    def resources(self) -> Resources:
        return self._job_config.resources
