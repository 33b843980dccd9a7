"""`make run`: train a new model and predict, by running the example's DAG with `airflow dags test`."""

import contextlib
import itertools
import json
import logging
import re
import signal
import sys
from pathlib import Path
from typing import Any

import click

import nbayes
from nbayes import storage
from nbayes.airflow.authorization import ALLOW_ALL, validate_param_names, validate_settings
from nbayes.airflow.installation import CHECKOUT_DIRECTORY
from nbayes.airflow.launcher.home import ALLOWED_DIRECTORIES_VARIABLE, AirflowHome
from nbayes.cli import display
from nbayes.config.pipeline_config import PipelineConfig, make_dag_id
from nbayes.errors import DataError, NBayesError, SettingError, format_error
from nbayes.output.destination import Destination, ProtectedInput
from nbayes.pipeline.prediction.run import predict_files
from nbayes.registry.model_registry import ModelRegistry

CONFIG_PATH = CHECKOUT_DIRECTORY / "dags" / "tickets.toml"
MODEL_PATH = Path("out/model")
OUTPUT_PATH = Path("out/predictions.jsonl")
AIRFLOW_HOME = ".airflow/run"
DAG_TEST_LOG = "dags-test"
PREVIEW_ROW_COUNT = 8
PREVIEW_COLUMNS = ("id", "prediction", "probability")
# Matches a task's error message, up to the next log line, or the first line of a Param validation error.
FAILURE_CAUSE = re.compile(
    r"^airflow\S+AirflowFailException: (.+?)\n(?=\d{4}-\d\d-\d\dT)|^airflow\S+ParamValidationError: ([^\n]+)",
    re.MULTILINE | re.DOTALL,
)


@click.command(help=__doc__)
@click.option("--train", envvar="NBAYES_TRAIN")
@click.option("--predict", envvar="NBAYES_PREDICT")
@click.option("--conf", envvar="NBAYES_CONF", default="{}")
def run_example(train: str | None, predict: str | None, conf: str) -> None:
    example = PipelineConfig.read(CONFIG_PATH)
    params = build_params(train, predict, conf)
    config = PipelineConfig.from_dict(example.to_dict() | params, ".")
    validate_settings(example, config)  # before the previous results are deleted
    delete_previous_results(config)
    home = AirflowHome(AIRFLOW_HOME, CONFIG_PATH)
    click.echo(f"Running `airflow dags test`, with its log in {home.get_log_path(DAG_TEST_LOG)}")
    run_dag_test(home, make_dag_id(example.name), params)
    print_results(config)


def build_params(train: str | None, predict: str | None, conf: str) -> dict[str, Any]:
    params: dict[str, Any] = {"model": str(MODEL_PATH), "output": str(OUTPUT_PATH)}
    if train:
        params |= {"data": train, "predict": None, "shards": None}
    if predict:
        params["predict"] = predict
    try:
        params |= {**json.loads(conf)}
    except (ValueError, TypeError):
        raise SettingError(f'CONF: expected a JSON object such as {{"shards": 3}}, not {conf}') from None
    if unsupported := params.keys() & {"action", "scratch"}:
        raise SettingError(
            f"CONF: `make run` always trains anew. For {min(unsupported)}, use `airflow dags test`."
        )
    validate_param_names(params)
    return params


def delete_previous_results(config: PipelineConfig) -> None:
    """Delete the last run's predictions and its model, which the gate would compare the new one with."""
    Destination.for_file(OUTPUT_PATH, [ProtectedInput("the input", [*config.data, *config.predict])])
    OUTPUT_PATH.unlink(missing_ok=True)
    if (registry := ModelRegistry(MODEL_PATH)).exists():
        registry.delete()


def run_dag_test(home: AirflowHome, dag_id: str, params: dict[str, Any]) -> None:
    """Run `airflow dags test`. If it fails, raise with the cause from its log."""
    home.prepare()
    home.environment[ALLOWED_DIRECTORIES_VARIABLE] = ALLOW_ALL  # `params` come from the command line.
    home.environment["AIRFLOW__LOGGING__COLORED_CONSOLE_LOG"] = "False"
    with home.start_command(DAG_TEST_LOG, "dags", "test", dag_id, "--conf", json.dumps(params)) as process:
        try:
            exit_code = process.wait()
        except BaseException:
            process.terminate()
            process.wait()  # for its clean-up
            raise
    if exit_code:
        log_path = home.get_log_path(DAG_TEST_LOG)
        match = FAILURE_CAUSE.search(log_path.read_text(errors="replace"))
        if match is None:
            raise home.create_error(DAG_TEST_LOG)
        raise NBayesError(f"{(match[1] or match[2]).strip()}\nAirflow's log: {log_path}")


def print_results(config: PipelineConfig) -> None:
    fields = [("Model", config.model)]
    if config.predict and config.output:
        fields.append(("Predictions", config.output))
        if config.output.endswith(".jsonl"):
            with storage.open(config.output) as lines:
                rows = [json.loads(line) for line in itertools.islice(lines, PREVIEW_ROW_COUNT)]
            display.print_table(PREVIEW_COLUMNS, [[row[name] for name in PREVIEW_COLUMNS] for row in rows])
    click.echo()
    display.print_fields(*fields, ("Accuracy", describe_accuracy(config)))


def describe_accuracy(config: PipelineConfig) -> str:
    logging.getLogger("nbayes").setLevel(logging.ERROR)
    with contextlib.suppress(DataError):
        if config.predict and (
            metrics := predict_files(config.predict, config.model, None, config.settings).metrics
        ):
            return f"{metrics.accuracy:.1%} on the {metrics.rows:,} predicted rows that have a label"
    summary = nbayes.inspect(config.model, terms=0)
    if summary["expected_accuracy"] is None:
        return "unknown: no predicted row has a label, and there are too few to hold any out"
    return f"{summary['expected_accuracy']:.1%} on {summary['held_out_rows']:,} rows held out of training"


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that Airflow is stopped too
    try:
        run_example()
    except (NBayesError, OSError) as error:
        sys.exit(f"nbayes: {format_error(error)}")
