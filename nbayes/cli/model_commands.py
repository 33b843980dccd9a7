"""The commands that report on a model or manage its versions, and `compile`."""

import click

import nbayes
from nbayes.cli import display
from nbayes.cli.options import class_option, json_option, model_option, version_option


@click.command("inspect")
@model_option
@version_option
@click.option(
    "--terms", type=click.IntRange(0), default=8, show_default=True, help="Telling terms for each class."
)
@class_option
@json_option
def inspect_model(
    model: str, version: int | None, terms: int, classes: tuple[str, ...], as_json: bool
) -> None:
    """Show a model's sizes, settings and most telling terms."""
    result = nbayes.inspect(model, version=version, terms=terms)
    if as_json:
        display.print_json(result)
    else:
        display.print_inspection(result, classes)


@click.command("export")
@model_option
@version_option
@click.option("--output", required=True, metavar="DIR", help="The directory for the three files.")
def export_counts(model: str, version: int | None, output: str) -> None:
    """Write a model's counts as tab-separated text.

    \b
    dict1.txt   class, documents
    dict2.txt   class, term, count
    terms.txt   term, total
    """
    nbayes.export(model, output, version=version)


@click.command("versions")
@model_option
@json_option
def list_versions(model: str, as_json: bool) -> None:
    """List a model's versions."""
    print_result = display.print_json if as_json else display.print_versions
    print_result(nbayes.list_versions(model))


@click.command("promote")
@click.argument("version", type=int, required=False)
@model_option
def promote_version(version: int | None, model: str) -> None:
    """Serve a version, by default the newest, whatever the gate said."""
    click.echo(f"Version {nbayes.promote(model, version)} is now current.")


@click.command("rollback")
@model_option
def roll_back_version(model: str) -> None:
    """Serve the previous version, until one is promoted by hand."""
    from nbayes.registry.model_registry import ModelRegistry

    entry = ModelRegistry(model).roll_back()
    suffix = ", and stays so until you run `nbayes promote`" if entry.is_pinned else ""
    click.echo(f"Version {entry.version} is now current{suffix}.")


@click.command("purge")
@model_option
def purge_model(model: str) -> None:
    """Erase what rows that are no longer in the data have left in the model."""
    deleted = nbayes.purge(model)
    numbers = ", ".join(map(str, deleted["versions"])) or "none"
    fields = [("Versions deleted", numbers), ("Cached files deleted", f"{deleted['cached_files']:,}")]
    if deleted["trials"]:
        fields.append(("Trials deleted", f"{len(deleted['trials']):,}"))
    if deleted["object_versions"]:
        fields.append(("Object versions deleted", f"{deleted['object_versions']:,}"))
    display.print_fields(*fields)


@click.command("compile")
def compile_kernels() -> None:
    """Compile every kernel now, rather than on first use."""
    from nbayes.native import compile_for_installation

    click.echo(f"{compile_for_installation()} kernels are ready.")


@click.command("report")
@model_option
@version_option
@click.option(
    "--output", required=True, metavar="FILE", help="The HTML file to write, or - for standard output."
)
@click.option(
    "--against", type=int, help="A version to compare it with. Default: the one that served before."
)
def write_html_report(model: str, version: int | None, against: int | None, output: str) -> None:
    """Write a model's report as one HTML file."""
    from nbayes.reports.html.render import write_report

    write_report(model, version, against, output)


COMMANDS = [
    inspect_model,
    export_counts,
    write_html_report,
    list_versions,
    promote_version,
    roll_back_version,
    purge_model,
    compile_kernels,
]
