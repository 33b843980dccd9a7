"""Validating a user's keys and values against the fields of a Struct."""

import difflib
import json
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from nbayes.errors import SettingError

StructType = TypeVar("StructType", bound=msgspec.Struct)


def validate_known_keys(values: Mapping[str, Any], valid_keys: tuple[str, ...]) -> None:
    """Raise SettingError for a key that is not in `valid_keys`, suggesting the closest one."""
    for name in values:
        if name not in valid_keys:
            matches = difflib.get_close_matches(name, valid_keys, n=1)
            suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
            raise SettingError(f"Unknown setting {name!r}.{suggestion}")


def convert_values(values: Mapping[str, Any], struct_type: type[StructType]) -> StructType:
    """Return `values`, whose keys must all be fields, as a `struct_type`."""
    for name, value in values.items():
        if re.search("[\ud800-\udfff]", json.dumps(value, ensure_ascii=False, default=str)):
            raise SettingError(f"{value!a} isn't valid Unicode.", setting=name, value=value)
        try:  # Fields are validated one at a time, because msgspec's error has no attribute for the field.
            msgspec.convert(value, struct_type.__annotations__[name])
        except msgspec.ValidationError as error:
            raise SettingError(f"{error}.", setting=name, value=value) from None
    try:
        return msgspec.convert(values, struct_type)
    except msgspec.ValidationError as error:  # A required field is missing.
        raise SettingError(f"{error}.") from None
