"""The types of a status summary: a headline, and notices with a severity and advice."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, get_args

Severity = Literal["bad", "warn", "good", "muted"]  # most severe first; these are also CSS classes

get_severity_rank = get_args(Severity).index


class Advice(NamedTuple):
    """A suggested action, and the shell command for it if there is one."""

    text: str
    command: str = ""


@dataclass(frozen=True)
class Notice:
    """One item of a status. If it requires action, `problem` is a clause for the status's headline."""

    topic: str
    severity: Severity
    message: str
    problem: str = ""
    details: Sequence[str] = ()
    advice: Sequence[Advice] = ()
    time: datetime | None = None
    reports_corruption: bool = False


class Status(NamedTuple):
    """The summary at the top of a report."""

    headline: str
    severity: Severity
    notices: Sequence[Notice] = ()

    @classmethod
    def from_notices(cls, state: str, notices: Sequence[Notice], severity: Severity = "good") -> "Status":
        """Return a status whose headline is `state` and the most severe problem. Problems come first."""
        problems = sorted(
            (notice for notice in notices if notice.problem),
            key=lambda notice: get_severity_rank(notice.severity),
        )
        if not problems:
            return cls(f"{state}, and all is well." if severity == "good" else f"{state}.", severity, notices)
        separator = ": " if severity == "bad" else ", but "
        return cls(
            headline=f"{state}{separator}{problems[0].problem}.",
            severity=min(severity, problems[0].severity, key=get_severity_rank),
            notices=problems + [notice for notice in notices if not notice.problem],
        )
