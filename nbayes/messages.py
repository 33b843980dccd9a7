"""Formatting the parts of errors and log messages: setting names, lists of names and control characters."""

import json
import logging
import re
import shlex
from collections.abc import Iterable

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # C0, DEL and C1

uses_option_syntax = False  # The CLI sets this when its user gives settings as options.


def format_setting(name: str, value: object = None) -> str:
    """Return a setting and its optional `value` as the user would write them: `--top 3` or `top = 3`."""
    if not uses_option_syntax:
        return format_setting_key(name, value)
    option = name.replace("_", "-")
    if value is False:
        return f"--no-{option}"
    return f"--{option}" if value is None else f"--{option} {shlex.quote(str(value))}"


def format_setting_key(name: str, value: object = None) -> str:
    """Return a setting as a TOML key. Stored text uses this, so that it doesn't depend on the interface."""
    return f"`{name}`" if value is None else f"`{name} = {json.dumps(value, ensure_ascii=False)}`"


def format_name_list(names: Iterable[str], max_count: int = 12) -> str:
    """Return the first `max_count` names, quoted and truncated, followed by the number of the others."""
    quoted = [repr(name if len(name) <= 40 else name[:40] + "…") for name in names]
    suffix = f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def escape_control_characters(text: str, keep: str = "") -> str:
    """Replace each control character that is not in `keep` with its Python escape. This is idempotent."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0] if match[0] in keep else repr(match[0])[1:-1], text)


def escape_message(message: str) -> str:
    """Escape an error or log message for a terminal, keeping its line breaks and indentation."""
    return escape_control_characters(message, keep="\n\t")


def get_logger(name: str) -> logging.Logger:
    """Return a module's logger, which escapes control characters, since messages quote users' text."""

    def escape_record(record: logging.LogRecord) -> bool:
        record.msg = escape_message(record.getMessage())
        record.args = ()
        return True

    logger = logging.getLogger(name)
    logger.addFilter(escape_record)
    return logger
