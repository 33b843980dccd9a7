"""The Airflow plugin, which serves the HTML report in Airflow's UI."""

from nbayes.airflow.plugin.registration import NBayesPlugin

__all__ = ["NBayesPlugin"]
