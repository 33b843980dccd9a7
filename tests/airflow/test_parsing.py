"""How Airflow parses the DAG file."""

import json
import re
from itertools import pairwise

import pytest

from nbayes.airflow import installation
from nbayes.config.settings import Settings
from nbayes.errors import SettingError
from nbayes.pipeline.run import STAGES

DOCUMENTED_DAG_FILE = "from nbayes.airflow.graph import DAGS\n\nglobals().update(DAGS)\n"
DESCRIBE_SCRIPT = """
import json, sys
import pendulum
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.encoders import coerce_to_core_timetable
from airflow.timetables.base import DataInterval, TimeRestriction

bag = DagBag("dags")
dag = bag.dags["nbayes_tickets"]
timetable = coerce_to_core_timetable(dag.timetable)
scheduled_runs = []
last = DataInterval.exact(pendulum.now().subtract(days=30))
for _ in range(2):
    run = timetable.next_dagrun_info(
        last_automated_data_interval=last, restriction=TimeRestriction(None, None, dag.catchup)
    )
    scheduled_runs.append([run.run_after.in_timezone("Asia/Tokyo").hour, run.run_after.is_past()])
    last = run.data_interval
json.dump({
    "errors": bag.import_errors,
    "descriptions": {name: dag.description for name, dag in bag.dags.items()},
    "params": {name: param.dump() for name in dag.params for param in [dag.params.get_param(name)]},
    "upstream": {task.task_id: sorted(task.get_flat_relative_ids(upstream=True)) for task in dag.tasks},
    "scheduled_runs": scheduled_runs,
    "heavy_modules": sorted({"numba", "numpy", "mrjob", "pyarrow"} & sys.modules.keys()),
}, open("described.json", "w"))
"""


def test_documented_dag_file_builds_a_dag_for_each_config_despite_errors(site):
    (site.directory / "dags").mkdir()
    (site.directory / "dags/nbayes_dags.py").write_text(DOCUMENTED_DAG_FILE)
    site.write_config(
        data="hdfs:///never/read",
        schedule="0 3 * * *",
        timezone="Asia/Tokyo",
        shards=7,
        suspects="suspects.csv",
    )
    site.write_config("typo", methd="auto")
    site.write_config("cron", schedule="nightly")
    site.write_config("zone", timezone="Mars")
    assert site.run_python("-c", DESCRIBE_SCRIPT) == 0, site.log
    description = json.loads((site.directory / "described.json").read_text())

    assert not description["errors"]
    assert not description["heavy_modules"]
    for name, key in {"typo": "'methd'", "cron": "schedule:", "zone": "timezone:"}.items():
        assert key in description["descriptions"][f"nbayes_{name}"]
    assert description["scheduled_runs"] == [[3, True], [3, False]]  # Thirty missed days give one run.
    params = description["params"]
    file_only_settings = {"private", "runner", "queue", "jobconf", "node_python", "archive"}
    assert set(Settings.__struct_fields__) - params.keys() == file_only_settings
    assert params.keys() >= {"action", "scratch", "data"}
    assert all(param["description"] for param in params.values())
    first = [name for name, param in params.items() if "section" not in param["schema"]]
    assert first == ["action", "data", "label", "predict", "output"]
    assert params["shards"]["value"] == 7

    upstream = description["upstream"]
    assert upstream.keys() == {stage.task_id for stage in STAGES} | {"announce_promotion", "clean_up"}
    # Prediction doesn't wait for the search for label issues.
    for earlier, later in pairwise(stage for stage in STAGES if stage.phase != "suspects"):
        if earlier.task_id != later.task_id and not (earlier.concurrent and later.concurrent):
            assert earlier.task_id in upstream[later.task_id]


def test_old_airflow_version_raises_with_install_hint(monkeypatch):
    monkeypatch.setattr(installation, "version", lambda _: "2.10.5")
    with pytest.raises(SettingError, match=r"Airflow 3.2 or newer, and 2.10.5 is installed"):
        installation.require_airflow()


@pytest.mark.slow
def test_bundle_uses_configs_beside_its_dag_file(site):
    bundle = site.directory / "tmp/airflow/dag_bundles/team/sorting"
    bundle.mkdir(parents=True)
    (bundle / "nbayes_dags.py").write_text(DOCUMENTED_DAG_FILE)
    local = {"classpath": "airflow.dag_processing.bundles.local.LocalDagBundle"}
    bundles = [{"name": "team", "kwargs": {"path": str(bundle.parent)}, **local}]
    site.environment["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"] = json.dumps(bundles)
    del site.environment["AIRFLOW__NBAYES__CLASSIFIERS"]
    site.run_python(bundle / "nbayes_dags.py")
    assert re.search(f"There is no .*TOML file in {re.escape(str(bundle))}", site.log)

    (bundle / "tickets.toml").write_text(
        f'data = "{site.directory}/labelled"\nmodel = "{site.directory}/model"'
    )
    (bundle / "perishable.toml").write_text('data = "labelled"\nmodel = "model"')
    assert site.run_dag(), site.log
    assert site.list_promoted_versions() == [1]
    [(message,)] = site.query("select description from dag where dag_id = 'nbayes_perishable'")
    assert "model: that is inside Airflow's copy of the bundle" in message
