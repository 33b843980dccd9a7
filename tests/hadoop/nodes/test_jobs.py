"""Training and prediction match the local runner's results, whatever fails on the cluster during a job."""

import uuid

import pytest
import requests

import nbayes
from benchmarks.harness import MB
from benchmarks.zipf import ZipfDataset
from nbayes import storage
from tests.hadoop.support import (
    HADOOP_OPTIONS,
    format_jobconf_options,
    list_staged_files,
    read_content,
    read_learned_counts,
    read_output,
    start_nbayes,
    wait_until,
    write_dataset,
)

# Everything on the cluster, with three mappers and two reducers.
DISTRIBUTED_JOBCONF = {
    "nbayes.driver.maxsize": 0,
    "mapreduce.input.fileinputformat.split.maxsize": 200_000,
    "mapreduce.job.reduces": 2,
}
LOG_NODE_SCRIPT = 'echo "$job $NODE" >>$here/nodes'
BLOCKING_SCRIPT = """case $job in ConditionalProbability | PredictProbability)
    while [ -d $here -a ! -e $here/resume ]; do sleep 0.2; done
esac"""
HTTPFS = "urls=http://127.0.0.1:14000&cluster=several"


@pytest.fixture(scope="module")
def archive(hdfs):
    path = f"hdfs:///tmp/{uuid.uuid4().hex}.tar.gz"
    read_output(start_nbayes("pack", path))
    yield path
    hdfs.remove(path)


@pytest.fixture(scope="module")
def local_results(tmp_path_factory):
    root = tmp_path_factory.mktemp("local")
    data = write_dataset(root / "data")
    nbayes.train(data, root / "model", shards=4)
    nbayes.predict(data, root / "model", root / "out.jsonl", top=2)
    return data, read_learned_counts(root / "model", root), read_content(root / "out.jsonl")


def list_applications(states):
    response = requests.get(f"http://localhost:8088/ws/v1/cluster/apps?states={states}", timeout=30).json()
    return (response["apps"] or {}).get("app", [])


def list_job_nodes(node):
    """Return a (job, node) tuple for each node on which a task of that job has started."""
    return {tuple(line.split()) for line in (node.directory / "nodes").read_text().splitlines()}


@pytest.fixture
def train_and_predict(local_results, archive, directory, node, start_driver, tmp_path):
    """Runs both on the cluster and checks them. `during_job` is called with each one's main job."""

    def run(
        prologue="",
        during_job=lambda job: None,
        settings=None,
        memory_options=(),
        model=f"{directory}/model",
        **environment,
    ):
        data, counts, predictions = local_results
        (node.directory / "nodes").touch()
        python = node.write_python(f"{LOG_NODE_SCRIPT}\n{prologue}", interpreter="./nbayes-archive/python")
        options = [
            *HADOOP_OPTIONS,
            "--model",
            model,
            "--archive",
            archive,
            *python,
            *format_jobconf_options(DISTRIBUTED_JOBCONF | (settings or {})),
        ]
        staged_before = list_staged_files()
        log = ""
        for job, command in {
            "ConditionalProbability": ["train", data, "--shards", 4],
            "PredictProbability": ["predict", data, "--output", f"{model}-out", "--top", 2, *memory_options],
        }.items():
            driver = start_driver(*command, *options, **environment)
            during_job(job)
            log += read_output(driver, timeout=900)
        assert read_learned_counts(f"{directory}/model", tmp_path) == counts
        assert read_content(f"{directory}/model-out") == predictions
        assert "compile" not in log
        assert list_staged_files() <= staged_before
        assert not storage.list_directory(f"{directory}/model/work")
        wait_until(lambda: not list_applications("NEW,NEW_SAVING,SUBMITTED,ACCEPTED,RUNNING"), timeout=20)

    return run


def test_tasks_run_on_every_node_without_the_drivers_files(train_and_predict, node, local_results):
    train_and_predict(
        f"[ ! -e {local_results[0]} -a ! -e {nbayes.__file__} ] || exit 9", memory_options=["--memory", "1MB"]
    )
    assert len(node.wait_for_applications(1)) == 9  # Those shards don't fit together, so each has a job.
    assert {machine for _, machine in list_job_nodes(node)} == {"1", "2", "3"}


def test_large_tasks_pass_the_check_of_virtual_memory(archive, directory, start_driver):
    data = ZipfDataset(150 * MB).get_path()
    single_attempt = format_jobconf_options(
        {"mapreduce.map.maxattempts": 1, "mapreduce.reduce.maxattempts": 1}
    )
    options = [*HADOOP_OPTIONS, "--model", f"{directory}/m", "--archive", archive, *single_attempt]
    read_output(
        start_driver("train", data, *options, *format_jobconf_options({"nbayes.driver.maxsize": 0})),
        timeout=900,
    )
    read_output(
        start_driver(
            "predict", ZipfDataset(20 * MB).get_path(), "--output", f"{directory}/out.parquet", *options
        ),
        timeout=900,
    )


def test_jobs_survive_node_loss(train_and_predict, node, run_cluster_command):
    def stop_busy_node(job):
        (node.directory / "resume").unlink(missing_ok=True)
        wait_until(lambda: job in dict(list_job_nodes(node)))
        run_cluster_command("repair")
        # For one job a task's machine, and for the other its application master's.
        master = list_applications("RUNNING")[-1]["amHostHttpAddress"][-4]
        run_cluster_command(
            "lose", master if job == "PredictProbability" else dict(list_job_nodes(node))[job]
        )
        node.resume()

    train_and_predict(BLOCKING_SCRIPT, stop_busy_node)
    assert int(
        requests.get("http://localhost:8088/ws/v1/cluster/metrics").json()["clusterMetrics"]["lostNodes"]
    )


def test_jobs_survive_namenode_failover(train_and_predict, node, run_cluster_command):
    def fail_over(job):
        (node.directory / "resume").unlink(missing_ok=True)
        run_cluster_command("repair")
        wait_until(lambda: job in dict(list_job_nodes(node)))
        node.resume()
        run_cluster_command("fail-over")

    train_and_predict(BLOCKING_SCRIPT, fail_over)


def test_speculation_runs_tasks_twice(train_and_predict, node):
    straggler_script = "case $job:$attempt in *Probability:*m_000001_0) sleep 300; esac"
    train_and_predict(straggler_script, settings={"mapreduce.map.speculative": "true"})
    assert "m1.1" in node.list_attempts("ConditionalProbability") & node.list_attempts("PredictProbability")


def test_jobs_run_through_httpfs_alone(train_and_predict):
    """A task's fifth argument is its encoded HDFS connection."""
    train_and_predict('case "$5" in *870*) exit 9; esac', NBAYES_WEBHDFS=HTTPFS)


def test_jobs_run_through_viewfs(train_and_predict, make_client_environment, directory):
    links = {"/user": "/user", "/tmp": "/tmp", "/lake/tickets": directory.removeprefix("hdfs://")}
    table = {
        f"fs.viewfs.mounttable.view.link.{link}": f"hdfs://several{target}" for link, target in links.items()
    }
    train_and_predict(
        model="viewfs:///lake/tickets/model",
        **make_client_environment({"fs.defaultFS": "viewfs://view", **table}),
    )
