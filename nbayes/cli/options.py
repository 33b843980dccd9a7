"""Shared Click options, and the options generated from the setting declarations."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
import msgspec.inspect

from nbayes.config.settings import SettingDeclaration, SettingGroup, get_setting_declarations

Function = TypeVar("Function", bound=Callable[..., Any])

CLICK_TYPES = {msgspec.inspect.IntType: click.INT, msgspec.inspect.FloatType: click.FLOAT}
METAVARS = {
    "label": "COLUMN",
    "id": "COLUMN",
    "latest_by": "COLUMN",
    "time": "COLUMN",
    "rename": "OLD=NEW",
    "weight": "COLUMN",
    "levels": "MARK",
    "target_recall": "CLASS=RECALL",
    "memory": "SIZE",
    "jobconf": "KEY=VALUE",
}

model_option = click.option(
    "--model", required=True, metavar="DIR", help="The model's directory: local, hdfs:// or s3://."
)
version_option = click.option("--version", type=int, help="A version of the model. Default: the current one.")
class_option = click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="CLASS",
    help="Show this class's precision against its recall.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class ColumnListCommand(click.Command):
    """A command in which `--keep a b`, after a positional argument, means `--keep a --keep b`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {
            name: option for option in self.params if isinstance(option, click.Option) for name in option.opts
        }
        expanded: list[str] = []
        has_positional = False
        expects_value = False
        repeated_option = None
        for argument in args:
            if expects_value:
                expects_value = False
            elif argument.startswith("-"):
                option = options.get(argument)
                expects_value = bool(option and not option.is_flag)
                repeated_option = argument if option and option.multiple and has_positional else None
            elif repeated_option:
                expanded.append(repeated_option)
            else:
                has_positional = True
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


def add_settings_options(*groups: SettingGroup, only: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """Return a decorator that adds an option for each setting in `groups`, or for those named in `only`.

    `parse_settings` validates the values later, as it does for every interface.
    """

    def add_options(function: Function) -> Function:
        for setting in reversed(list(get_setting_declarations(*groups))):
            if not only or setting.name in only:
                function = _make_option(setting)(function)
        return function

    return add_options


def _make_option(setting: SettingDeclaration) -> Callable[[Function], Function]:
    name = setting.name.replace("_", "-")
    if isinstance(setting.default, bool):
        flag = f"--{name}/--no-{name}" if setting.default else f"--{name}"
        return click.option(flag, is_flag=True, default=setting.default, help=setting.description)
    metavar = METAVARS.get(setting.name)
    if setting.default == ():
        return click.option(
            f"--{name}",
            multiple=True,
            metavar=metavar or "COLUMN...",
            callback=None if metavar else _split_at_commas,
            help=setting.description,
        )
    type_info = msgspec.inspect.type_info(setting.type)
    if isinstance(type_info, msgspec.inspect.UnionType):
        type_info = type_info.types[0]
    return click.option(
        f"--{name}",
        type=click.Choice(setting.choices)
        if setting.choices
        else CLICK_TYPES.get(type(type_info), click.STRING),
        default=setting.default,
        show_default=True,
        metavar=metavar,
        help=setting.description,
    )


def _split_at_commas(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [name for value in values for name in value.split(",")]
