"""mrjob's Hadoop runner, with one `hadoop` call per job instead of ten."""

from collections.abc import Mapping
from typing import Any

from mrjob.hadoop import HadoopJobRunner
from mrjob.logs.step import _interpret_hadoop_jar_command_stderr

from nbayes import __version__
from nbayes.errors import ClusterError
from nbayes.jobs.base import Job
from nbayes.runners.hadoop import task
from nbayes.runners.hadoop.client import TASK_LIST_FILE, JobClient, find_program, make_application_tag
from nbayes.runners.hadoop.failures import REPORT_DIRECTORY
from nbayes.storage.hdfs.connection import HdfsConnection

JOB_CONFIG_FILE = "job-config.json"
OUTPUT_DIRECTORY = "output"
TASK_SCRIPT = "nbayes-task.py"

# The jobs depend on these properties, so no setting overrides them.
_REQUIRED_JOBCONF = {
    "mapreduce.input.lineinputformat.linespermap": 1,
    "mapreduce.output.fileoutputformat.compress": "false",
    "mapreduce.partition.keypartitioner.options": "-k1,1",
    "stream.non.zero.exit.is.failure": "true",
}


def find_streaming_jar() -> str:
    finder = HadoopJobRunner(conf_paths=[], hadoop_bin=[find_program("hadoop")])
    if jar := finder._find_hadoop_streaming_jar():
        return jar
    raise ClusterError(
        "Can't find hadoop-streaming.jar. Set HADOOP_MAPRED_HOME to a directory that holds it."
    )


class StreamingJobRunner(HadoopJobRunner):
    """Runs one job in `job_directory`. `files` and `archives` map the names that tasks see to HDFS paths."""

    def __init__(
        self,
        job: Job,
        *,
        job_directory: str,
        jobconf: Mapping[str, object],
        files: Mapping[str, str],
        archives: Mapping[str, str],
        connection: HdfsConnection,
        **options: Any,
    ) -> None:
        (step,) = steps = job._steps_desc()
        shuffle_jobconf = (
            {"stream.num.map.output.key.fields": 2} if "reducer" in step else {"mapreduce.job.reduces": 0}
        )
        tags = filter(None, [jobconf.get("mapreduce.job.tags"), make_application_tag(job_directory)])
        super().__init__(
            conf_paths=[],
            steps=steps,
            mr_job_script=task.__file__,
            extra_args=["--job-config", f"{job_directory}/{JOB_CONFIG_FILE}"],
            input_paths=[f"{job_directory}/{TASK_LIST_FILE}"],
            output_dir=f"{job_directory}/{OUTPUT_DIRECTORY}",
            hadoop_input_format="org.apache.hadoop.mapred.lib.NLineInputFormat",
            partitioner="org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner",
            jobconf={
                **jobconf,
                **_REQUIRED_JOBCONF,
                **shuffle_jobconf,
                "mapreduce.job.tags": ",".join(map(str, tags)),
            },
            hadoop_bin=[find_program("hadoop")],
            bootstrap_mrjob=False,
            check_input_paths=False,
            read_logs=False,
            cleanup=["NONE"],
            **options,
        )
        self._job_class = type(job)
        self._job_directory = job_directory
        self._connection = connection
        self._distributed_files = {"-files": files, "-archives": archives}

    def get_hadoop_version(self) -> str:
        """Return a constant: mrjob uses it only to choose between pre-YARN and YARN property names."""
        return "3.0.0"

    def _upload_local_files(self) -> None:
        """Do nothing: the files went through WebHDFS, in milliseconds rather than a JVM each."""

    def _upload_args(self) -> list[str]:
        arguments = []
        for option, paths in self._distributed_files.items():
            if paths:
                arguments += [option, ",".join(f"{path}#{name}" for name, path in paths.items())]
        return arguments

    def _script_args_for_step(self, step_num: int, mrc: str, input_manifest: bool = False) -> list[str]:
        job = f"{self._job_class.__module__}:{self._job_class.__name__}"
        script = [
            TASK_SCRIPT,
            __version__,
            f"{self._job_directory}/{REPORT_DIRECTORY}",
            job,
            self._connection.encode(),
        ]
        return [*self._task_python_bin(), *script, *self._args_for_task(step_num, mrc)]

    def _env_for_step(self, step_num: int) -> dict[str, str]:
        """Return nothing, as mrjob would log the whole environment, with any passwords in it."""
        return {}

    def _run_hadoop(self, hadoop_args: list[str], env: Any, record_callback: Any) -> tuple[int, dict]:
        """Use `JobClient`: mrjob would fork a pseudo-terminal, unsafe in threads, and never kill the job."""
        client = JobClient(self._job_class.__name__, self._job_directory)
        client.run(hadoop_args)
        return 0, _interpret_hadoop_jar_command_stderr(f"{line}\n".encode() for line in client.lines)

    def _log_counters(self, log_interpretation: dict, step_num: int) -> None:
        """Do nothing: the counters are fifty lines a job, and for debugging only."""
