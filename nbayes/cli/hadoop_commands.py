"""The `doctor` and `pack` commands."""

import sys
import textwrap
from typing import Any

import click

from nbayes.cli.options import add_settings_options
from nbayes.config.settings import parse_settings

CHECK_STATUS_NAMES = {True: "ok", False: "FAILED", None: "skipped"}


@click.command("doctor")
@click.argument("paths", nargs=-1)
@add_settings_options("running", only=("memory", "threads", "queue", "jobconf", "node_python", "archive"))
def check_cluster(paths: tuple[str, ...], **settings: Any) -> None:
    """Check that --runner hadoop will work, and say what to fix.

    This runs one small job. PATHS are where models or predictions are to go, to check for write access.
    """
    from nbayes.runners.hadoop.doctor import run_checks

    all_passed = True
    for check, passed, detail in run_checks(parse_settings({**settings, "runner": "hadoop"}), paths):
        heading = f"{CHECK_STATUS_NAMES[passed]:<8} {check:<14} "
        click.echo(heading + textwrap.indent(detail, " " * len(heading)).lstrip())
        all_passed &= bool(passed)
    sys.exit(0 if all_passed else 1)


@click.command("pack")
@click.argument("output")
def pack_environment(output: str) -> None:
    """Write a .tar.gz of this Python and nbayes, for a cluster whose nodes have neither.

    Give it to other commands as --archive. Keep it on HDFS, and each node will unpack it only once.
    """
    from nbayes.runners.hadoop import packing

    glibc_version = packing.create_archive(output)
    click.echo(
        f"Wrote {output}, for nodes with glibc {glibc_version} or newer. "
        "Pass it as --archive, with --runner hadoop.",
        err=True,
    )


COMMANDS = [check_cluster, pack_environment]
