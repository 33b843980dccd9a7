"""Reading and writing typed JSON files."""

from typing import Any, TypeVar

import msgspec

from nbayes.errors import ModelError
from nbayes.storage.operations import create, open

Decoded = TypeVar("Decoded")


def write_json(path: str, value: Any, **options: Any) -> None:
    """Write `value` as a JSON file. `options` are those of `create`."""
    with create(path, **options) as file:
        file.write(msgspec.json.encode(value))


def read_json(path: str, value_type: type[Decoded]) -> Decoded:
    """Return the file's content, decoded as `value_type`. Raises ModelError if it isn't one."""
    with open(path) as file:
        try:
            return msgspec.json.decode(file.read(), type=value_type)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ModelError(f"{path} is damaged: {error}.") from None
