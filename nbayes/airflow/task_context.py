"""The context in which every task runs: its connections, its SIGTERM handler and its retry policy."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from nbayes import storage
from nbayes.airflow.configs import read_config_directory
from nbayes.airflow.dag_run import PipelineDagRun
from nbayes.airflow.summary import push_config_error
from nbayes.errors import ClusterError, InputChangedError, NBayesError
from nbayes.runtime.process import configure_process

USER_ERRORS = (NBayesError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)
TRANSIENT_ERRORS = (ClusterError, InputChangedError)

# `airflow dags test` treats Ctrl-C as the failure of one task, and would continue with the next.
_interrupted = threading.Event()


@contextmanager
def open_dag_run() -> Iterator[PipelineDagRun]:
    """Yield the current task's DAG run, with its storage connections in use."""
    context = get_current_context()
    airflow_run = context["dag_run"]
    if _interrupted.is_set() and not context["task"].is_teardown:
        raise AirflowFailException("The run was stopped.")
    # Nobody who runs `airflow dags test` at a terminal wants to wait for a retry.
    allows_retries = airflow_run.triggering_user_name != "dag_test"
    with _expose_failure_to_callbacks(context), _apply_retry_policy(allows_retries), _exit_on_sigterm():
        configure_process()
        try:
            dag_directory = Path(context["dag"].fileloc).absolute().parent
            live_config = read_config_directory(dag_directory)[airflow_run.dag_id]
            if isinstance(live_config, NBayesError):
                raise live_config
            dag_run = PipelineDagRun(live_config, context["params"], airflow_run)
        except NBayesError as error:
            push_config_error(error)
            raise
        with storage.use_connections(*dag_run.connections):
            yield dag_run


@contextmanager
def _expose_failure_to_callbacks(context: Any) -> Iterator[None]:
    """Put a failure where the task's callbacks look for it, which `dags test` in Airflow 3.2 doesn't do."""
    try:
        yield
    except AirflowFailException as error:
        context["exception"] = error
        raise


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Turn Airflow's SIGTERM, which a Python task ignores until SIGKILL a minute later, into SystemExit.

    That unwinds the stage, and the runner then kills its YARN application.
    """

    def handle_signal(signal_number: int, _frame: object) -> None:
        signal.signal(signal_number, signal.SIG_IGN)  # A second signal must not interrupt the clean-up.
        raise SystemExit(128 + signal_number)

    previous_handler = signal.signal(signal.SIGTERM, handle_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def _apply_retry_policy(allows_retries: bool) -> Iterator[None]:
    """Convert a user's error, or any error unless `allows_retries`, to one that Airflow doesn't retry."""
    try:
        yield
    except AirflowSkipException:
        raise
    except (KeyboardInterrupt, SystemExit):
        if allows_retries:
            raise
        _interrupted.set()
        raise AirflowFailException("The run was stopped.") from None
    except USER_ERRORS as error:
        if allows_retries and isinstance(error, TRANSIENT_ERRORS):
            raise
        raise AirflowFailException(str(error)) from None
    except Exception as error:
        if allows_retries:
            raise
        raise AirflowFailException(f"{type(error).__name__}: {error}") from error
