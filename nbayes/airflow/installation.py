"""Checking Airflow's version on import, and locating the DAG and plugin files that nbayes ships."""

from importlib.metadata import version
from pathlib import Path

from nbayes.errors import SettingError, format_install_hint

CHECKOUT_DIRECTORY = Path(__file__).parents[2]  # unless nbayes was installed from a wheel
MIN_AIRFLOW_VERSION = (3, 2)


def get_shipped_path(relative_path: str) -> Path:
    """Return the path of a file in the checkout's dags/ or plugins/. A wheel has both inside this package."""
    bundled_path = Path(__file__).parent / relative_path
    return bundled_path if bundled_path.exists() else CHECKOUT_DIRECTORY / relative_path


def require_airflow() -> None:
    """Raise with installation advice, before an import from a missing or older Airflow fails obscurely."""
    try:
        installed = version("apache-airflow")
    except ImportError:
        installed = None
    if installed is None or tuple(map(int, installed.split(".")[:2])) < MIN_AIRFLOW_VERSION:
        raise SettingError(
            f"This needs Airflow {'.'.join(map(str, MIN_AIRFLOW_VERSION))} or newer, and "
            f"{installed or 'none'} is installed. {format_install_hint('airflow')}"
        )


require_airflow()
