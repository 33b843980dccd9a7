"""Commands that read data: train, predict, evaluate, suspects, explain, init and run."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, get_args

import click

from nbayes.cli import display
from nbayes.cli.options import (
    ColumnListCommand,
    add_settings_options,
    class_option,
    json_option,
    model_option,
    version_option,
)
from nbayes.config.pipeline_config import Action, PipelineConfig
from nbayes.config.settings import parse_settings
from nbayes.errors import NBayesError, format_error
from nbayes.messages import escape_control_characters

if TYPE_CHECKING:
    from nbayes.pipeline.run import PipelineRun


@click.command("train", cls=ColumnListCommand)
@click.argument("data", nargs=-1, required=True)
@model_option
@json_option
@add_settings_options("reading", "columns", "training", "retraining", "running")
def train(data: tuple[str, ...], model: str, as_json: bool, **settings: Any) -> None:
    """Train a model on labelled files, directories or globs.

    Training again into the same directory reads only new and changed files, and makes a new version.
    """
    parsed_settings = parse_settings(settings)
    from nbayes.pipeline.run import run_training

    _report_run(lambda: run_training(data, model, parsed_settings), as_json)


@click.command("predict", cls=ColumnListCommand)
@click.argument("data", nargs=-1)
@model_option
@click.option(
    "--output",
    default="-",
    metavar="FILE",
    help="A .jsonl, .csv, .tsv or .parquet file, or a directory for part files. Default: standard output.",
)
@add_settings_options("reading", "predicting", "running")
def predict(data: tuple[str, ...], model: str, output: str, **settings: Any) -> None:
    """Predict the class of each row, of files or of standard input."""
    parsed_settings = parse_settings(settings)
    from nbayes.pipeline.prediction.run import predict_files
    from nbayes.pipeline.prediction.stream import predict_stream

    if data in ((), ("-",)):
        predict_stream(sys.stdin.buffer, model, output, parsed_settings)
    else:
        predict_files(data, model, output, parsed_settings)


@click.command("evaluate", cls=ColumnListCommand)
@click.argument("data", nargs=-1, required=True)
@model_option
@json_option
@add_settings_options("reading", "columns", "running")
@add_settings_options(only=("window_days", "latest_by", "time", "rename", "version", "min_probability"))
@class_option
def evaluate(
    data: tuple[str, ...], model: str, as_json: bool, classes: tuple[str, ...], **settings: Any
) -> None:
    """Measure a model on labelled data."""
    from nbayes import evaluate

    result = evaluate(data, model, **settings)
    if as_json:
        display.print_json(result)
    else:
        display.print_evaluation(result, classes)


@click.command("suspects", cls=ColumnListCommand)
@click.argument("data", nargs=-1, required=True)
@model_option
@click.option(
    "--output",
    default="-",
    metavar="FILE",
    help="A .jsonl, .csv, .tsv or .parquet file. Default: standard output.",
)
@add_settings_options("reading", "running")
@add_settings_options(only=("window_days", "latest_by", "time", "version", "keep"))
def list_label_issues(data: tuple[str, ...], model: str, output: str, **settings: Any) -> None:
    """List the rows whose labels are probably wrong, the most suspect first.

    Each row is scored by a model of all the other rows. Once checked, the list is a file of corrections.
    """
    from nbayes import suspects

    suspects(data, model, output, **settings)


@click.command("explain")
@click.argument("rows", nargs=-1, metavar="[TEXT... | COLUMN=VALUE...]")
@model_option
@version_option
@json_option
@add_settings_options(only=("min_probability", "levels"))
def explain(rows: tuple[str, ...], model: str, version: int | None, as_json: bool, **settings: Any) -> None:
    """Explain why a text, or a table's row, gets its class.

    With no text, each line of standard input is one. For files, use `predict --explain`.
    """
    parsed_settings = parse_settings(settings)
    from nbayes import load
    from nbayes.serving.explanation import explain_rows

    loaded_model = load(model, version=version)
    cells = _parse_cells(rows, loaded_model.columns, loaded_model.takes_text)
    texts = [" ".join(rows)] if cells else list(rows)
    if not texts:
        texts = [line.strip() for line in sys.stdin if line.strip()]
    explanations = explain_rows(loaded_model, [cells] if cells else texts, parsed_settings)
    if as_json:
        display.print_json([explanation.result for explanation in explanations])
    else:
        display.print_explanations(texts, explanations)


def _parse_cells(arguments: Sequence[str], columns: Sequence[str], takes_text: bool) -> dict[str, str] | None:
    """Parse COLUMN=VALUE `arguments` as one row. Return None if they are texts and the model takes texts."""
    from nbayes.schema.column_names import make_column_resolver

    find_column = make_column_resolver(columns)
    assignments = [argument.split("=", 1) for argument in arguments]
    if not assignments or any(len(assignment) == 1 for assignment in assignments):
        error = f"Give this model COLUMN=VALUE for any of: {', '.join(columns)}."
    elif unknown := [name for name, _ in assignments if not find_column(name)]:
        error = f"No column {unknown[0]!r}. The model has: {', '.join(columns)}."
    else:
        return {find_column(name) or name: value for name, value in assignments}
    if takes_text:
        return None
    raise click.UsageError(error)


@click.command("init", cls=ColumnListCommand)
@click.argument("data", nargs=-1, required=True)
@click.option("--output", metavar="FILE.toml", help="The file to write. Default: one named after the data.")
@add_settings_options("reading", "columns")
def init(data: tuple[str, ...], output: str | None, **settings: Any) -> None:
    """Inspect labelled data, and write a pipeline config (a TOML file) for it."""
    parsed_settings = parse_settings(settings)
    from nbayes.pipeline.init_config import write_pipeline_config

    file = shlex.quote(os.path.relpath(write_pipeline_config(list(data), output, parsed_settings)))
    click.echo(escape_control_characters(f"Wrote {file}. To train the model: nbayes run {file}"))


@click.command("run")
@click.argument("file")
@click.option("--action", type=click.Choice(get_args(Action)), default="both", show_default=True)
@json_option
def run(file: str, action: Action, as_json: bool) -> None:
    """Run the pipeline of a TOML file once: retrain, then score new files."""
    config = PipelineConfig.read(file)
    from nbayes.pipeline.run import run_pipeline

    if as_json and config.output == "-":
        raise click.UsageError("The predictions go to standard output, so --json can't.")
    _report_run(lambda: run_pipeline(config, action), as_json)


def _report_run(start_run: Callable[[], "PipelineRun"], as_json: bool) -> None:
    """Call `start_run`, and raise the run's error, if any. With `as_json`, print its result either way."""
    from nbayes.pipeline.run import RunResult

    try:
        finished_run = start_run()
    except (NBayesError, OSError) as error:
        if as_json:
            display.print_json(RunResult("failed", errors=[format_error(error)]))
        raise
    if as_json:
        display.print_json(finished_run.result)
    finished_run.raise_error()


COMMANDS = [train, predict, evaluate, list_label_issues, explain, init, run]
