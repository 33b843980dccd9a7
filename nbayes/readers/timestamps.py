"""Parsing the time of a row, from its time column or from a date in its file's path."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import takewhile

import numpy as np

from nbayes.native.strings import StringArray
from nbayes.readers.splits import InputFile
from nbayes.schema.values import strip_whitespace

DAY_SECONDS = 86400
PATH_DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-_./]?)(\d\d)\2(\d\d)"  # 2030-01-31 or 20300131,
    r"(?:\d{4}|\d{6})?(?!\d)"  # optionally followed by a time of day
    r"|year=(\d{4})/month=(\d\d?)/day=(\d\d?)"
)
UNIX_TIME = re.compile(r"(\d{9,10})(\d{3}|\d{6}|\d{9})?(\.\d+)?")  # in s, ms, µs or ns
# 203001310800 or 20300131080000. As milliseconds, the first would be in 1976.
COMPACT_TIME = re.compile(r"((?:19|20)\d{6})(\d{4}|\d{6})")
INVALID_TIME_REASON = "its time is not like 2030-01-31, 2030-01-31T08:00:00Z, or seconds since 1970"


def parse_path_dates(files: Sequence[InputFile]) -> dict[str, float]:
    """Return, by path, the Unix time of midnight UTC on the last date in each path that has one.

    Directories above the pattern count only where they differ between files, so a dated backup is ignored.
    """
    levels = zip(*(file.path.split("/")[:-1] for file in files), strict=False)
    common_levels = takewhile(lambda names: len(set(names)) == 1, levels)
    prefix_length = sum(len(names[0]) + 1 for names in common_levels)
    dates = {}
    for file in files:
        for match in PATH_DATE.finditer(max(file.relative_path, file.path[prefix_length:], key=len)):
            year, month, day = map(int, match.group(1, 3, 4) if match[1] else match.group(5, 6, 7))
            with suppress(ValueError):
                dates[file.path] = datetime(year, month, day, tzinfo=UTC).timestamp()
    return dates


def cast_to_timestamps(cells: StringArray) -> np.ndarray:
    """Return Unix times of shape (n_rows,): NaN if blank, infinity if invalid. The default zone is UTC."""
    texts = strip_whitespace(cells).to_list()
    timestamps = {text: _parse_timestamp(text) for text in set(texts)}
    return np.array([timestamps[text] for text in texts], np.float64)


def _parse_timestamp(text: str) -> float:
    if not text:
        return math.nan
    if match := COMPACT_TIME.fullmatch(text):
        text = f"{match[1]}T{match[2]}"
    if match := UNIX_TIME.fullmatch(text):
        return float(f"{match[1]}.{match[2] or (match[3] or '.0')[1:]}")
    try:
        parsed = datetime.fromisoformat(text.replace("/", "-").removesuffix(" UTC"))
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except ValueError:
        return math.inf
