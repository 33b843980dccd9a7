"""Setting up a private Airflow installation in one directory, and starting `airflow` commands in it."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Any

from nbayes.airflow.authorization import ALLOW_ALL
from nbayes.airflow.installation import get_shipped_path
from nbayes.errors import NBayesError

ALLOWED_DIRECTORIES_VARIABLE = "AIRFLOW__NBAYES__ALLOWED_DIRECTORIES"


class AirflowHome:
    """A private AIRFLOW_HOME, and the environment in which `airflow` commands use it."""

    def __init__(self, directory: str, config_path: Path) -> None:
        self.directory = Path(directory).expanduser().absolute()
        self.environment = os.environ | {
            "AIRFLOW_HOME": str(self.directory),
            "AIRFLOW_CONFIG": str(self.directory / "airflow.cfg"),
            "AIRFLOW__CORE__DAGS_FOLDER": str(self.directory / "dags"),
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            # Never another Airflow's database that the environment names, since `prepare` migrates it.
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{self.directory}/airflow.db",
            "AIRFLOW__NBAYES__CLASSIFIERS": str(config_path.absolute()),
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]),
        }
        # The only Airflow user is the one who started this process, and already has its file access.
        self.environment.setdefault(ALLOWED_DIRECTORIES_VARIABLE, ALLOW_ALL)
        if not any(plugin.module.startswith("nbayes.") for plugin in entry_points(group="airflow.plugins")):
            self.environment["AIRFLOW__CORE__PLUGINS_FOLDER"] = str(get_shipped_path("plugins"))

    def prepare(self) -> None:
        """Create the directory, copy the DAG file into it, and migrate the database if needed."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds Airflow's secret keys.
        (self.directory / "dags").mkdir(exist_ok=True)
        shutil.copyfile(get_shipped_path("dags/nbayes_dags.py"), self.directory / "dags" / "nbayes_dags.py")
        marker_path = self.directory / f"migrated-{version('apache-airflow')}"
        if not marker_path.exists():
            if self.start_command("migrate", "db", "migrate").wait():
                raise self.create_error("migrate")
            marker_path.touch()

    def start_command(self, log_name: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
        """Start `airflow` with `arguments`, and return the process. Its output goes to the log `log_name`."""
        with self.get_log_path(log_name).open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "airflow", *arguments],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                **options,
            )

    def get_log_path(self, log_name: str) -> Path:
        return self.directory / f"{log_name}.log"

    def create_error(self, log_name: str) -> NBayesError:
        """Return an error that quotes the end of the log `log_name`."""
        path = self.get_log_path(log_name)
        tail = "\n".join(path.read_text(errors="replace").splitlines()[-15:])
        return NBayesError(f"Airflow failed. {path} ends with:\n{tail}")
