"""The command that starts Airflow."""

import contextlib
import signal
import sys
from pathlib import Path

import click

from nbayes.config.pipeline_config import PipelineConfig, find_config_files, make_dag_id
from nbayes.errors import SettingError


@click.command("ui")
@click.argument("file", required=False, envvar="NBAYES_CONFIG", metavar="[FILE.toml]")
@click.option("--port", type=click.IntRange(1, 65535), default=8080, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--home", default=".airflow/ui", show_default=True, metavar="DIR", help="For Airflow's files.")
def start_airflow(file: str | None, port: int, host: str, home: str) -> None:
    """Start Airflow, and run a pipeline config on its schedule until Ctrl-C.

    FILE may be a directory of TOML files. In a checkout, the default is its dags directory.
    """
    from nbayes.airflow.installation import CHECKOUT_DIRECTORY
    from nbayes.airflow.launcher.home import AirflowHome
    from nbayes.airflow.launcher.server import ADMIN_USER, serve

    path = Path(file).expanduser() if file else CHECKOUT_DIRECTORY / "dags"
    if not file and not path.is_dir():
        raise click.UsageError("Name a pipeline config's TOML file.")
    configs = {
        make_dag_id(config.name): config for config in map(PipelineConfig.read, find_config_files(path))
    }
    if not configs:
        raise SettingError(f"{path} holds no pipeline config's TOML file.")

    def print_login(address: str, password: str) -> None:
        for dag_id, config in configs.items():
            schedule = f"runs at '{config.schedule}', {config.timezone} time"
            click.echo(f"{dag_id} {schedule if config.schedule else 'has no schedule'}.")
        click.echo(
            f"Address   {address}\nUser      {ADMIN_USER}\nPassword  {password}\nCtrl-C stops Airflow."
        )

    click.echo("Starting Airflow…")
    signal.signal(signal.SIGHUP, lambda number, _: sys.exit(128 + number))  # The terminal was closed.
    with contextlib.suppress(KeyboardInterrupt):
        serve(AirflowHome(home, path), host, port, list(configs), print_login)


COMMANDS = [start_airflow]
