"""Explaining why row selection left no labelled row, for training and evaluation alike."""

from nbayes.config.settings import Settings
from nbayes.messages import format_setting


def describe_exclusions(settings: Settings, row_count: int, too_old: int, superseded: int) -> str:
    """Return a message that names the settings that excluded rows, or "" if none did."""
    causes = []
    if too_old:
        causes.append(
            f"{format_setting('window_days', settings.window_days)} excludes {too_old:,} of {row_count:,} "
            f"rows, whose {settings.time!r} is older than that"
        )
    if superseded:
        causes.append(f"{superseded:,} of {row_count:,} rows are superseded by newer rows with the same key")
    return f"no labelled row is left: {'; '.join(causes)}" if causes else ""
