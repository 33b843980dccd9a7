"""The `nbayes` command. Commands import their dependencies lazily, which keeps `--help` fast."""

import gc
import logging
import signal
import sys
from typing import Any

import click

from nbayes import __version__, messages
from nbayes.cli import airflow_commands, data_commands, hadoop_commands, model_commands
from nbayes.errors import NBayesError, Refused, format_error
from nbayes.messages import escape_message
from nbayes.runtime.process import configure_process

REFUSED_EXIT_CODE = 3  # 1 is any other failure, and 2 is a usage error
CONFIG_FILE_COMMANDS = ("run", "ui")  # Their settings are TOML keys, not options.


class EscapingGroup(click.Group):
    """Escapes control characters in Click's errors, which quote arguments such as a glob's file names."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException as error:
            error.message = escape_message(error.message)  # type: ignore[misc]
            raise


@click.group(
    "nbayes",
    cls=EscapingGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="nbayes")
@click.option("--verbose", "-v", is_flag=True, help="Also say what each job took.")
@click.pass_context
def cli(context: click.Context, verbose: bool) -> None:
    """Naive Bayes for text and tables, from a laptop to a Hadoop cluster."""
    logging.getLogger("nbayes").setLevel(logging.DEBUG if verbose else logging.INFO)
    if context.invoked_subcommand not in CONFIG_FILE_COMMANDS:
        messages.uses_option_syntax = True


for module in (data_commands, model_commands, hadoop_commands, airflow_commands):
    for command in module.COMMANDS:
        cli.add_command(command)


def main() -> None:
    """Run the CLI, and report expected errors as a message and an exit code."""
    log = logging.getLogger("nbayes")
    log.addHandler(logging.StreamHandler())
    log.propagate = False
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that cleanup runs
    configure_process()
    try:
        cli()
    except (NBayesError, OSError) as error:
        click.echo(f"nbayes: {format_error(error)}", err=True)
        sys.exit(REFUSED_EXIT_CODE if isinstance(error, Refused) else 1)
    except MemoryError:
        sys.exit("nbayes: out of memory. Give a lower --memory.")
    finally:
        gc.freeze()  # skips the full garbage collection at exit
