"""Running Airflow's UI and scheduler. `airflow standalone` won't do: its log servers bind every interface."""

import json
import os
import secrets
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import psutil
import requests

from nbayes.airflow.launcher.home import AirflowHome
from nbayes.errors import NBayesError, SettingError

ADMIN_USER = "admin"
COMPONENT_OPTIONS = {"api-server": (), "scheduler": ("--skip-serve-logs",), "dag-processor": ()}
START_TIMEOUT_SECONDS = 180
STOP_TIMEOUT_SECONDS = 20
DEFAULT_ENVIRONMENT = {
    "AIRFLOW__CORE__PARALLELISM": "4",  # Each slot is an idle process.
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "30",
}


def serve(
    home: AirflowHome, host: str, port: int, dag_ids: list[str], on_ready: Callable[[str, str], None]
) -> None:
    """Run until interrupted. Call `on_ready(address, password)` once `dag_ids` can be triggered."""
    _validate_port_is_free(host, port)
    address = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"
    home.prepare()
    password = _get_or_create_password(home)
    home.environment = DEFAULT_ENVIRONMENT | home.environment
    home.environment |= {
        "AIRFLOW__API__HOST": host,
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{address}/execution/",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "False",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": f"{ADMIN_USER}:admin",
    }
    components: dict[str, subprocess.Popen[bytes]] = {}
    start_time = datetime.now(UTC)
    try:
        for name, options in COMPONENT_OPTIONS.items():
            # In a new session, so that Ctrl-C reaches only this process, which can still find the children.
            components[name] = home.start_command(name, name, *options, start_new_session=True)
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not _are_dags_ready(address, password, dag_ids, start_time):
            if time.monotonic() > deadline:
                raise NBayesError(
                    f"Airflow didn't start in {START_TIMEOUT_SECONDS} s. Its logs are in {home.directory}."
                )
            _poll_components(home, components)
        on_ready(address, password)
        while True:
            _poll_components(home, components)
    finally:
        _terminate_sessions({process.pid for process in components.values()})


def _validate_port_is_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        raise SettingError(f"Can't listen on {host}:{port}: {error.strerror}. Try another port.") from None


def _get_or_create_password(home: AirflowHome) -> str:
    """Return the admin's password from a private file. The file that Airflow creates is world-readable."""
    path = home.directory / "simple_auth_manager_passwords.json.generated"
    if not path.exists():
        path.touch(mode=0o600)
        path.write_text(json.dumps({ADMIN_USER: secrets.token_hex(8)}))
    return json.loads(path.read_text())[ADMIN_USER]


def _was_parsed_since(dag: dict[str, Any], since: datetime) -> bool:
    return bool(dag["last_parsed_time"]) and datetime.fromisoformat(dag["last_parsed_time"]) >= since


def _are_dags_ready(address: str, password: str, dag_ids: list[str], since: datetime) -> bool:
    with requests.Session() as session, suppress(requests.RequestException, KeyError):
        session.trust_env = False  # no proxy
        credentials = {"username": ADMIN_USER, "password": password}
        login = session.post(f"{address}/auth/token", json=credentials, timeout=9)
        session.headers["Authorization"] = f"Bearer {login.json()['access_token']}"
        dags = [session.get(f"{address}/api/v2/dags/{dag_id}", timeout=9).json() for dag_id in dag_ids]
        for dag in dags:
            if any(tag["name"] == "broken" for tag in dag["tags"]) and _was_parsed_since(dag, since):
                raise SettingError(dag["description"])  # a config error that only Airflow can detect
        return all(_was_parsed_since(dag, since) for dag in dags)
    return False


def _poll_components(home: AirflowHome, components: dict[str, subprocess.Popen[bytes]]) -> None:
    """Sleep for one polling interval, then raise if any component has exited."""
    time.sleep(0.5)
    for name, process in components.items():
        if process.poll() is not None:
            raise home.create_error(name)


def _terminate_sessions(session_ids: set[int]) -> None:
    """End these sessions' processes. Tasks outlive their scheduler in new groups, but stay in its session."""
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    try:
        for process in _list_session_processes(session_ids):
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        while _list_session_processes(session_ids) and time.monotonic() < deadline:
            time.sleep(0.2)
    finally:
        for process in _list_session_processes(session_ids):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _list_session_processes(session_ids: set[int]) -> list[psutil.Process]:
    processes = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getsid(process.pid) in session_ids and process.status() != psutil.STATUS_ZOMBIE:
                processes.append(process)
    return processes
