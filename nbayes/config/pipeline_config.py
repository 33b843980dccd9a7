"""The pipeline config: the TOML file that `nbayes run` and the DAG both read. Loading it reads no data."""

import os
import re
import tomllib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

import msgspec

from nbayes import storage
from nbayes.config.settings import OutputFormat, Settings, parse_settings
from nbayes.config.validation import convert_values, validate_known_keys
from nbayes.errors import SettingError
from nbayes.messages import escape_message

Action = Literal["both", "retrain", "predict"]


class ConfigFileError(SettingError):
    """An error in a TOML file. Its message already starts with the file's path and the key."""

    def __str__(self) -> str:
        return escape_message(self.args[0])


class PipelineConfig(msgspec.Struct, frozen=True, kw_only=True):
    """A pipeline's inputs, outputs, schedule and settings."""

    name: str  # by default, the file's stem
    data: tuple[str, ...]  # labelled files, directories or globs
    model: str
    predict: tuple[str, ...] = ()  # where the files to score arrive
    output: str | None = None  # a directory, to which each run adds its predictions
    output_format: OutputFormat = "jsonl"
    suspects: str | None = None  # a file, to which each training writes the probable label issues
    schedule: str = "0 2 * * *"  # cron; empty for none
    timezone: str = "UTC"
    wait_for: str | None = None  # in Airflow, a path on HDFS or S3 that must exist before a run starts
    hdfs_connection: str = "webhdfs_default"  # an Airflow connection id
    s3_connection: str | None = None  # an Airflow connection id; by default, the environment's keys
    notifier: str | None = None  # in Airflow, the notifier class for failures, refusals and drift
    notifier_options: dict[str, Any] = {}
    allowed_directories: tuple[str, ...] = ()  # in Airflow, where the paths in a run's Params may be
    settings: Settings = Settings()

    def __post_init__(self) -> None:
        if self.predict and not self.output:
            raise SettingError(
                "required, to hold the predictions for `predict`.", setting="output", value=self.output
            )
        _validate_timezone(self.timezone)
        _validate_schedule(self.schedule)

    @classmethod
    def read(cls, path: storage.Path) -> "PipelineConfig":
        """Return the config in the TOML file at `path`. Paths in it are relative to its directory."""
        file = Path(path).absolute()
        try:
            values = tomllib.loads(file.read_text("utf-8-sig"))
            return cls.from_dict({"name": file.stem, **values}, str(file.parent))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ConfigFileError(f"{path}: {error}") from None
        except SettingError as error:
            location = f"{path}: {error.setting}" if error.setting else path
            raise ConfigFileError(
                f"{location}: {error.args[0]}", setting=error.setting, value=error.value
            ) from None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], base_directory: str) -> "PipelineConfig":
        """Return the config for a flat dict of TOML keys, with paths resolved against `base_directory`."""
        fields = tuple(name for name in cls.__struct_fields__ if name != "settings")
        validate_known_keys(values, fields + Settings.__struct_fields__)
        field_values = {name: value for name, value in values.items() if name in fields and value is not None}
        for name in ("data", "predict", "allowed_directories"):
            if isinstance(field_values.get(name), str):
                field_values[name] = [field_values[name]]
        config = convert_values(field_values, cls)
        for directory in config.allowed_directories:
            if not directory or "*" in directory:
                raise SettingError(
                    f"expected a directory, not {directory!r}.",
                    setting="allowed_directories",
                    value=directory,
                )
        settings = parse_settings({name: value for name, value in values.items() if name not in fields})

        resolve = partial(_resolve_path, base_directory)
        output = config.output
        if output and output != "-":
            # A trailing slash is preserved, because it makes any name a directory.
            output = resolve(output) + ("/" if output.endswith("/") else "")
        return msgspec.structs.replace(
            config,
            data=tuple(map(resolve, config.data)),
            model=resolve(config.model),
            predict=tuple(map(resolve, config.predict)),
            output=output,
            allowed_directories=tuple(map(resolve, config.allowed_directories)),
            suspects=config.suspects and resolve(config.suspects),
            settings=msgspec.structs.replace(
                settings, archive=settings.archive and resolve(settings.archive)
            ),
        )

    def should_predict(self, action: Action) -> bool:
        return action == "predict" or (action == "both" and bool(self.predict))

    def get_ad_hoc_suspects_path(self, model: str) -> str | None:
        """Return the path of the label issues for an ad hoc run that trains into the directory `model`."""
        return self.suspects and f"{model}.{storage.get_name(self.suspects)}"

    def to_dict(self) -> dict[str, Any]:
        """Return the config as a flat dict of TOML keys: the inverse of `from_dict`."""
        values = msgspec.to_builtins(self)
        return values.pop("settings") | values


def _validate_timezone(timezone: str) -> None:
    try:
        ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise SettingError(
            f"expected a name such as Europe/Paris, not {timezone!r}.", setting="timezone", value=timezone
        ) from None


def _validate_schedule(schedule: str) -> None:
    from croniter import croniter  # imported here, so that commands without a config start faster

    try:
        if schedule:
            croniter(schedule).get_next()  # This also fails for a date that never occurs.
    except (ValueError, KeyError):
        raise SettingError(
            f"expected a cron expression, such as '0 2 * * *' for 02:00 every day, not {schedule!r}.",
            setting="schedule",
            value=schedule,
        ) from None


def _resolve_path(base_directory: str, path: str) -> str:
    if "\0" in path:
        raise SettingError(f"{path}: a path can't contain a NUL character.")
    is_url = re.match(r"\w+:/", path)
    return storage.make_absolute(path if is_url else os.path.join(base_directory, os.path.expanduser(path)))


def find_config_files(path: Path) -> list[Path]:
    """Return the TOML files directly in the directory `path`, or `path` itself if it is not a directory."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.glob("[!.]*.toml") if file.name != "pyproject.toml")


def make_dag_id(name: str) -> str:
    """Return the Airflow DAG id for the pipeline config called `name`."""
    return "nbayes_" + re.sub(r"[^\w-]+", "_", name)[:200]
