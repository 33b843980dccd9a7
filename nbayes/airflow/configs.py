"""Reading pipeline configs from TOML files, and serializing them into their DAGs."""

import tempfile
from pathlib import Path

import msgspec
from airflow.sdk import conf

from nbayes.config.pipeline_config import PipelineConfig, find_config_files, make_dag_id
from nbayes.errors import NBayesError, SettingError

ConfigOrError = PipelineConfig | NBayesError  # An invalid file is represented by its error.
DAG_TAG = "nbayes"  # the tag of every nbayes DAG, and the key of the serialized config in its default_args


def read_config_directory(config_directory: Path) -> dict[str, ConfigOrError]:
    """Return the configs in `config_directory` by DAG id. `[nbayes] classifiers` overrides the directory."""
    path = Path(conf.get("nbayes", "classifiers", fallback=None) or config_directory).expanduser()
    configs: dict[str, ConfigOrError] = {}
    for file in find_config_files(path):
        config = _read_config(file)
        dag_id = make_dag_id(config.name if isinstance(config, PipelineConfig) else file.stem)
        while dag_id in configs:
            config = SettingError(f"{file}: name: another classifier already has the DAG {dag_id}.")
            dag_id += "_again"
        configs[dag_id] = config
    if not configs:
        raise SettingError(
            f"There is no classifier's TOML file in {path}. Put one there, or set [nbayes] classifiers."
        )
    return configs


def _read_config(file: Path) -> ConfigOrError:
    try:
        config = PipelineConfig.read(file)
    except NBayesError as error:
        return error
    except OSError as error:
        return SettingError(f"{file}: {error.strerror}.")
    bundle_storage = conf.get("dag_processor", "dag_bundle_storage_path", fallback=None) or Path(
        tempfile.gettempdir(), "airflow", "dag_bundles"
    )
    for key in ("model", "output", "suspects"):
        if Path(getattr(config, key) or "").is_relative_to(bundle_storage):
            return SettingError(
                f"{file}: {key}: that is inside Airflow's copy of the bundle, which Airflow may delete. "
                "Give an absolute path elsewhere."
            )
    return config


def serialize_config(config: ConfigOrError) -> str:
    """Return JSON for the API server, which may lack the DAG files. `notifier_options` may hold secrets."""
    value = config.to_dict() | {"notifier_options": {}} if isinstance(config, PipelineConfig) else str(config)
    return msgspec.json.encode(value).decode()


def deserialize_config(serialized: str) -> ConfigOrError:
    """Return the config or the error that `serialize_config` encoded."""
    value = msgspec.json.decode(serialized)
    return SettingError(value) if isinstance(value, str) else PipelineConfig.from_dict(value, "/")
