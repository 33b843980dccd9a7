"""The runner for a YARN cluster, and how much work and memory it gives each task. See docs/hadoop.md."""

import dataclasses
import math
import operator
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from nbayes import storage
from nbayes.config.resources import Resources
from nbayes.config.settings import Settings
from nbayes.errors import ClusterError, SettingError
from nbayes.jobs.base import Job, JobConfig, TaskProtocol
from nbayes.messages import get_logger
from nbayes.readers.splits import Split
from nbayes.runners.base import Item, JobOutput, Runner
from nbayes.runners.hadoop import task
from nbayes.runners.hadoop.client import TASK_LIST_FILE
from nbayes.runners.hadoop.staging import ARCHIVE_EXTENSIONS, Staging
from nbayes.runners.hadoop.streaming import (
    JOB_CONFIG_FILE,
    OUTPUT_DIRECTORY,
    TASK_SCRIPT,
    StreamingJobRunner,
    find_streaming_jar,
)
from nbayes.runners.local import LocalRunner
from nbayes.runtime.parallel import map_concurrently
from nbayes.runtime.scheduling import assign_least_loaded
from nbayes.storage.hadoop_config import read_config
from nbayes.storage.hdfs.connection import ANY_CLUSTER

log = get_logger(__name__)

MAX_CONCURRENT_JOBS = 4  # each has a JVM on the driver's machine
ARCHIVE_NAME = "nbayes-archive"
CA_BUNDLE_NAME = "nbayes-authorities.pem"
# A task takes seconds to start, and a job ten or more, so each should have seconds of work.
MAPPER_BYTES = 512 << 20
HASH_RANGE_BYTES = 1 << 30  # of input, for each term hash range
MAX_DRIVER_BYTES = 512 << 20  # of totals, which the driver turns into a dictionary itself
MAX_SPLITS_PER_MAPPER = 32  # each may be a thousand small files
MAX_REDUCERS = 1024

PYTHON_OVERHEAD_MB = 350  # a task's memory beyond its budget
HEAP_MB = 256  # the JVM only passes paths along
JVM_MB = HEAP_MB + 128
# YARN also limits a container's address space, of which these two would otherwise reserve 1.3 GB.
JVM_OPTIONS = f"-Xmx{HEAP_MB}m -XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=48m"
VIRTUAL_MB = 2000  # of address space beyond twice the budget
VIRTUAL_THREAD_MB = 32  # of address space for each thread


class HadoopRunner(Runner):
    """Runs each job as a Hadoop Streaming application."""

    runs_jobs_sequentially = False
    destination_type = "directory"

    def __init__(self, settings: Settings, work_directory: str) -> None:
        self._settings = settings
        self._work_directory = work_directory
        self._jobconf = {
            key.strip(): value for key, _, value in (entry.partition("=") for entry in settings.jobconf)
        }
        self._mapper_bytes = self._get_integer_property(
            "mapreduce.input.fileinputformat.split.maxsize", MAPPER_BYTES
        )
        self._reducer_count = min(self._get_integer_property("mapreduce.job.reduces", 0), MAX_REDUCERS)
        vcores_key = "mapreduce.map.cpu.vcores"
        self._thread_count = settings.threads or self._get_integer_property(
            vcores_key, read_config("mapred-site.xml").get(vcores_key, 1)
        )

    @cached_property
    def resources(self) -> Resources:  # type: ignore[override]
        return Resources(self._staging.scratch_directory, self._thread_count, self._settings.memory_bytes)

    def run(
        self, job: type[Job], context: Any, tasks: Sequence[Any], key_count: int = 1, instance: int = 0
    ) -> JobOutput:
        job_directory = self._staging.create_job_directory(f"{job.__name__}{instance}")
        job_instance = job([])
        streaming_runner = self._create_streaming_runner(job_instance, job_directory, key_count)
        storage.write_json(f"{job_directory}/{JOB_CONFIG_FILE}", JobConfig(self.resources, context))
        with storage.create(f"{job_directory}/{TASK_LIST_FILE}") as task_list:
            task_list.writelines(TaskProtocol().write(None, job_task) + b"\n" for job_task in tasks)
        streaming_runner.run()

        (counters,) = streaming_runner.counters()
        log.debug("%s's counters: %s", job.__name__, counters)
        if counters.get(task.COUNTER_GROUP, {}).get(task.COMPILED_COUNTER):
            log.warning("Tasks had to compile kernels. Run `nbayes compile` on each node, as its installer.")
        parts = [file for file in storage.list_directory(f"{job_directory}/{OUTPUT_DIRECTORY}") if file.size]
        output = map_concurrently(
            lambda part: bytes(storage.read(part.path, 0, part.size)), parts, storage.MAX_CONCURRENT_CALLS
        )
        storage.remove(job_directory)
        return list(job_instance.parse_output(output))

    def run_concurrently(self, *stages: Callable[[], Any]) -> list[Any]:
        return map_concurrently(operator.call, stages, MAX_CONCURRENT_JOBS)

    def get_split_bytes(self, total_bytes: int) -> int:
        return max(1, self._mapper_bytes // 2)

    def partition_tasks(self, items: Sequence[Item], sizes: Sequence[int]) -> list[list[Item]]:
        required_count = math.ceil(
            max(sum(sizes) / max(1, self._mapper_bytes), len(items) / MAX_SPLITS_PER_MAPPER)
        )
        mapper_count = max(1, min(required_count, len(items)))
        bins = assign_least_loaded([max(1, size) for size in sizes], mapper_count)
        return [[items[index] for index in indices] for indices in bins]

    def get_hash_range_count(self, input_bytes: int) -> int:
        return self._reducer_count or min(input_bytes // HASH_RANGE_BYTES + 1, MAX_REDUCERS)

    def select_runner_for_size(self, input_bytes: int) -> Runner:
        is_small = input_bytes <= self._get_integer_property("nbayes.driver.maxsize", MAX_DRIVER_BYTES)
        return LocalRunner(self._settings, self._work_directory) if is_small else self

    def stage_file(self, path: str) -> str:
        return self._staging.stage_file(path)

    def stage_split(self, split: Split) -> Split:
        return self._staging.stage_split(split)

    def clean_up(self) -> None:
        try:
            self._staging.clean_up()
        except (ClusterError, OSError) as error:  # It mustn't hide the error that ended the run.
            log.warning("Couldn't clean up on the cluster; a later run will. %s", error)

    @cached_property
    def _staging(self) -> Staging:
        return Staging(self._work_directory)

    @cached_property
    def _streaming_jar(self) -> str:
        return find_streaming_jar()

    def _create_streaming_runner(self, job: Job, job_directory: str, key_count: int) -> StreamingJobRunner:
        connection = self._staging.hdfs.connection
        files = {TASK_SCRIPT: self._staging.stage_for_distributed_cache(task.__file__)}
        # A task may run as another Unix user, on a node that lacks the cluster's CA certificate.
        ca_file = connection.trusted_ca_file or ""
        if connection.urls[0].startswith("https:") and os.path.isfile(ca_file):
            files[CA_BUNDLE_NAME] = self._staging.stage_for_distributed_cache(storage.make_absolute(ca_file))
            connection = dataclasses.replace(connection, ca_bundle=CA_BUNDLE_NAME)
        archives = (
            {ARCHIVE_NAME: self._stage_archive(self._settings.archive)} if self._settings.archive else {}
        )
        default_python = f"./{ARCHIVE_NAME}/python" if archives else "python3"
        return StreamingJobRunner(
            job,
            job_directory=job_directory,
            jobconf=self._build_jobconf(job, key_count),
            files=files,
            archives=archives,
            connection=dataclasses.replace(connection, user=connection.user_name, cluster=ANY_CLUSTER),
            hadoop_streaming_jar=self._streaming_jar,
            python_bin=[self._settings.node_python or default_python],
        )

    def _build_jobconf(self, job: Job, key_count: int) -> dict[str, object]:
        container = {
            "memory.mb": self._compute_container_mb(),
            "cpu.vcores": self._thread_count,
            "java.opts": JVM_OPTIONS,
        }
        reducer_count = self._reducer_count or math.ceil(key_count / job.KEYS_PER_REDUCER)
        return {
            "mapreduce.job.name": f"nbayes {type(job).__name__} {storage.get_name(self._work_directory)}",
            **({"mapreduce.job.queuename": self._settings.queue} if self._settings.queue else {}),
            **{
                f"mapreduce.{phase}.{key}": container[key] for phase in ("map", "reduce") for key in container
            },
            "mapreduce.task.io.sort.mb": 16,
            **self._jobconf,
            "mapreduce.job.reduces": max(1, min(reducer_count, key_count, MAX_REDUCERS)),
        }

    def _compute_container_mb(self) -> int:
        """Return a container size with enough memory and, if YARN may check it, enough address space."""
        budget_mb = math.ceil(self._settings.memory_bytes / (1 << 20))
        yarn_config = read_config("yarn-site.xml")
        physical_mb = budget_mb + PYTHON_OVERHEAD_MB + JVM_MB
        if yarn_config.get("yarn.nodemanager.vmem-check-enabled", "true").lower() == "false":
            return physical_mb
        virtual_mb = 2 * budget_mb + VIRTUAL_MB + self._thread_count * VIRTUAL_THREAD_MB
        return max(
            physical_mb,
            math.ceil(virtual_mb / float(yarn_config.get("yarn.nodemanager.vmem-pmem-ratio", 2.1))),
        )

    def _get_integer_property(self, key: str, default: int | str) -> int:
        value = str(self._jobconf.get(key, default)).strip()
        if not value.isdecimal():
            raise SettingError(
                f"{key} must be a whole number, not {value!r}.", setting="jobconf", value=f"{key}={value}"
            )
        return int(value)

    def _stage_archive(self, archive: str) -> str:
        path = storage.make_absolute(archive)
        if not (path.endswith(ARCHIVE_EXTENSIONS) and storage.exists(path)):
            raise SettingError(
                f"there is no .tar.gz file at {archive}. `nbayes pack` makes one.",
                setting="archive",
                value=archive,
            )
        return self._staging.stage_for_distributed_cache(path)
