"""Registers the nbayes plugin from Airflow's plugins directory, if nbayes is only on PYTHONPATH."""

from importlib.metadata import entry_points

# An installed nbayes registers it through an entry point, and Airflow reports a duplicate as an error.
if not entry_points(group="airflow.plugins", name="nbayes"):
    from nbayes.airflow.plugin.registration import NBayesPlugin  # noqa: F401
