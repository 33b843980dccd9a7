"""An Airflow DAG for each TOML file in this directory. The task graph is in nbayes/airflow/graph.py."""

from pathlib import Path

from nbayes.airflow.graph import build_dags

DAGS = build_dags(Path(__file__).absolute().parent)
globals().update(DAGS)
