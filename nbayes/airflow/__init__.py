"""The Airflow integration. Importing it loads no Numba, NumPy or mrjob, and touches no data."""

from nbayes.airflow.installation import get_shipped_path

__all__ = ["get_shipped_path"]
