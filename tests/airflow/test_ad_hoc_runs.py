"""A cleared or ad hoc run can't change the live model. One process executes many runs, to save start-ups."""

import json
import shutil
import subprocess

import msgspec
import pytest

import nbayes
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.config.settings import Settings
from tests.support import generate_documents, read_jsonl, snapshot_directory, write_tsv

PARAM_NAMES = ("data", "model", "predict", "output", *Settings.__struct_fields__)
# Reads a command from each line: a run to trigger, or a task of an earlier run to clear and run again.
SCHEDULER_SCRIPT = """
import json, sys
from airflow.models import DagRun
from airflow.models.taskinstance import clear_task_instances
from airflow.sdk.definitions.dag import _run_task
from airflow.utils.session import create_session
from nbayes.airflow.graph import DAGS

dag = DAGS["nbayes_tickets"]
runs = []
for line in sys.stdin:
    command = json.loads(line)
    if "conf" in command:
        runs.append(dag.test(run_conf=command["conf"], logical_date=None).id)
    else:
        with create_session() as session:
            run = session.get(DagRun, runs[command["run"]])
            tasks = [run.get_task_instance(name, session=session) for name in command["tasks"]]
            clear_task_instances(tasks, session, dag_run_state="running")
        for name in command["tasks"]:
            with create_session() as session:
                task = run.get_task_instance(name, session=session)
                task.state = "scheduled"
                task.try_number += 1
            _run_task(ti=task, task=dag.get_task(name))
    print("\\nDONE", flush=True)
"""


class Scheduler:
    def __init__(self, site):
        self.site = site
        self.process = site.start_python("-c", SCHEDULER_SCRIPT, stdin=subprocess.PIPE)

    def trigger(self, **changes):
        """Trigger a run as the form of 0.3.0 did: with every setting, including the file-only ones."""
        config = PipelineConfig.read(self.site.directory / "tickets.toml")
        values = msgspec.structs.asdict(config.settings) | config.to_dict()
        self._send_command(conf={name: values[name] for name in PARAM_NAMES} | changes)

    def clear(self, run, *tasks):
        self._send_command(run=run, tasks=[*tasks, "clean_up"])

    def _send_command(self, **command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        self.log = ""
        for line in self.process.stdout:
            if line == "DONE\n":
                return
            self.log += line
        pytest.fail(self.log)


@pytest.fixture
def scheduler(site):
    scheduler = Scheduler(site)
    with scheduler.process:
        yield scheduler
    assert not site.list_temporary_files()


def snapshot_live_files(site):
    return snapshot_directory(site.directory / "model") | snapshot_directory(site.directory / "predictions")


def test_ad_hoc_runs_leave_live_model_and_output_unchanged(site, scheduler):
    scheduler.trigger(keep=["subjct"])
    assert site.get_task_states("plan_training") == ["failed"]
    assert not (site.directory / "model").exists()
    scheduler.trigger()
    assert (site.list_promoted_versions(), len(site.list_outputs())) == ([1], 1)

    (site.directory / "new" / "more.txt").write_text("My parcel is late.\n")
    other_data = site.directory / "other.csv"
    other_data.write_text("label,colour\n" + "apple,green\ncherry,red\n" * 20)
    before = snapshot_live_files(site) | snapshot_directory(site.directory / "labelled")
    scheduler.trigger(data=[str(other_data)])
    assert site.get_task_states("gate") == ["success"]
    (ad_hoc_model,) = site.directory.glob("model.trials/*/model")
    assert nbayes.load(ad_hoc_model).classes == ["apple", "cherry"]

    scheduler.trigger(model=str(site.directory / "other"))
    (output,) = site.directory.glob("model.trials/*/predictions.jsonl")
    assert len(read_jsonl(output)) == 41
    scheduler.trigger(
        data=[str(other_data)],
        predict=[str(other_data)],
        output=str(site.directory / "labelled" / "train.tsv"),
    )
    assert site.get_task_states("plan_training") == ["failed"]
    assert snapshot_live_files(site) | snapshot_directory(site.directory / "labelled") == before
    assert site.list_promoted_versions() == [1]


@pytest.mark.slow
def test_cleared_run_overwrites_nothing_newer(site, scheduler):
    model = site.directory / "model"
    separate_output = site.directory / "separate.jsonl"
    scheduler.trigger(gate=False, output=str(separate_output))
    train = site.directory / "labelled" / "train.tsv"
    original_text = train.read_text()
    train.write_text("".join(original_text.splitlines(keepends=True)[:20]))
    scheduler.clear(0, "gate")
    assert [version["status"] for version in nbayes.list_versions(model)] == ["current", "refused"]

    nbayes.predict(write_tsv(site.directory / "later.tsv", generate_documents(0, 1)), model, separate_output)
    newer = separate_output.read_bytes()
    scheduler.clear(0, "Combiner")
    assert separate_output.read_bytes() == newer

    train.write_text(original_text)
    scheduler.trigger()
    assert site.list_promoted_versions() == [1, 3]
    for task in ("ClassPrior", "gate", "Combiner"):  # Any task can run again after the clean-up.
        scheduler.clear(1, task)
        assert site.get_task_states(task) == ["success"]
    assert len(site.list_outputs()) == 1

    shutil.copytree(site.directory / "labelled", site.directory / "relabelled")
    site.write_config(data="relabelled")
    nbayes.train(site.directory / "relabelled", model)
    before = snapshot_live_files(site)
    scheduler.clear(1, "gate", "announce_promotion", "Combiner")
    assert snapshot_live_files(site) == before
    assert site.list_promoted_versions() == [1, 3]


@pytest.mark.slow
def test_version_that_no_longer_serves_is_not_announced(site, scheduler):
    scheduler.trigger(action="retrain")
    nbayes.train(site.directory / "labelled", site.directory / "model", shards=2)
    scheduler.clear(0, "announce_promotion")
    assert (site.get_task_states("announce_promotion"), site.list_promoted_versions()) == (["skipped"], [1])
