"""A DAG's Params, which make up Airflow's trigger form: one for each setting that a run may override."""

from collections.abc import Mapping
from typing import Any

import msgspec
from airflow.sdk import Param

from nbayes.airflow.authorization import FILE_ONLY_SETTINGS
from nbayes.config.pipeline_config import Action, PipelineConfig
from nbayes.config.settings import SETTING_GROUPS, SettingDeclaration, get_setting_declarations

# Airflow validates every schema many times in each task, and this dialect is the quickest to validate.
JSON_SCHEMA_DIALECT = "http://json-schema.org/draft-07/schema#"

RUN_SETTINGS = (
    SettingDeclaration("action", Action, "both", "Retrain, only predict, or both."),
    SettingDeclaration(
        "data", tuple[str, ...], (), "The labelled files, directories or globs, one to a line."
    ),
    SettingDeclaration(
        "predict", tuple[str, ...], (), "The files, directories or globs to score, one to a line."
    ),
    SettingDeclaration(
        "output",
        str | None,
        None,
        "A directory, in which each run scores the files that are new; "
        "or a .jsonl, .csv, .tsv or .parquet file, for all of them.",
    ),
    SettingDeclaration(
        "model",
        str,
        None,
        "The model's directory. With other data or settings than scheduled, the run trains beside it.",
    ),
    SettingDeclaration(
        "scratch", bool, False, "Work in a temporary directory, and leave the live model unchanged."
    ),
)
TOP_LEVEL_PARAMS = "action", "data", "label", "predict", "output"  # The form folds the others into sections.
ALL_SETTINGS = (*RUN_SETTINGS, *get_setting_declarations())
PARAM_NAMES = tuple(setting.name for setting in ALL_SETTINGS)


def build_params(config: PipelineConfig) -> dict[str, Param]:
    """Return the Params in the form's order. Their defaults are the values in `config`."""
    values = config.to_dict()
    sections = {"Where the model goes": RUN_SETTINGS} | {
        title: get_setting_declarations(group) for group, title in SETTING_GROUPS.items()
    }
    params = {
        setting.name: Param(
            msgspec.json.decode(msgspec.json.encode(values.get(setting.name, setting.default))),  # no tuples
            description=setting.description,
            **_make_json_schema(setting.type),
            **dict[str, Any]({} if setting.name in TOP_LEVEL_PARAMS else {"section": section}),
        )
        for section, settings in sections.items()
        for setting in settings
        if setting.name not in FILE_ONLY_SETTINGS
    }
    return {name: params[name] for name in TOP_LEVEL_PARAMS} | params


def parse_form_values(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return `params`, with each line of a list-valued field as one item."""
    values = dict(params)
    for name in (setting.name for setting in ALL_SETTINGS if setting.default == ()):
        value = values.get(name)
        items = [value] if isinstance(value, str) and "\n" in value else value
        if isinstance(items, list) and all(isinstance(item, str) for item in items):
            values[name] = [line.strip() for item in items for line in item.split("\n") if line.strip()]
    return values


def _make_json_schema(value_type: Any) -> dict[str, Any]:
    """Return a Param's schema, with `type` for `anyOf`, which the form can't read. Null makes it optional."""
    full_schema = msgspec.json.schema(value_type)
    schema: dict[str, Any] = {"$schema": JSON_SCHEMA_DIALECT}
    types = []
    for alternative in full_schema.get("anyOf", [full_schema]):
        types.append(alternative.get("type", "string"))  # An enum has no type.
        schema |= alternative
    if "array" in types:
        # With no type, the form shows a list one item to a line, and --conf may give a single value.
        return {"$schema": JSON_SCHEMA_DIALECT, "items": {"type": "string"}}
    if "enum" in schema and "null" in types:
        schema["enum"].append(None)
    return schema | {"type": types if len(types) > 1 else types[0]}
