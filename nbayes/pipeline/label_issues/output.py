"""The output file of `suspects`: ranking the label issues, writing them, and backing up an edited list."""

import hashlib
import heapq
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import BinaryIO

import msgspec
import numpy as np

from nbayes import storage
from nbayes.config.label_values import normalize_label
from nbayes.jobs.list_label_issues import LabelIssueRow
from nbayes.messages import get_logger
from nbayes.native.strings import StringArray
from nbayes.output.formatter import Column, make_column_types
from nbayes.output.writers import WRITERS
from nbayes.schema.definition import LABEL_ISSUE_COLUMNS

log = get_logger(__name__)

MAX_LISTED_ISSUES = 100_000
BATCH_ROW_COUNT = 4096


def read_top_label_issues(paths: Sequence[str]) -> list[LabelIssueRow]:
    """Return the issues in the files that ListLabelIssues wrote, in order of descending margin."""
    decoder = msgspec.json.Decoder(LabelIssueRow)

    def iter_issues() -> Iterator[LabelIssueRow]:
        for path in paths:
            with storage.open(path) as file:
                yield from map(decoder.decode, file)

    # A version before format 3 may have two classes, such as 1 and 1.0, for one label.
    return [
        issue
        for issue in heapq.nlargest(MAX_LISTED_ISSUES, iter_issues(), lambda issue: issue.margin)
        if normalize_label(issue.suggested_label) != normalize_label(issue.given_label)
    ]


def write_label_issues(
    file: BinaryIO,
    issues: list[LabelIssueRow],
    *,
    format: str,
    label_column: str,
    kept_columns: Sequence[str],
) -> None:
    """Write `issues`, whose kept values start with those of `kept_columns`.

    The suggested label goes in `label_column`, so that training can read the file as label overrides.
    """
    given_label, margin, reasons = LABEL_ISSUE_COLUMNS
    writer = WRITERS[format](
        make_column_types(
            kept_columns, {label_column: "text", given_label: "text", margin: "number", reasons: "reasons"}
        )
    )
    tables = (
        _format_table(issues[start : start + BATCH_ROW_COUNT], len(kept_columns))
        for start in range(0, len(issues), BATCH_ROW_COUNT)
    )
    writer.write(file, map(writer.encode, tables))


@contextmanager
def back_up_if_edited(path: str) -> Iterator[None]:
    """Wrap a block that replaces the list at `path`. If a user has edited the old list, copy it first."""
    directory = storage.get_parent(path)
    name = storage.get_name(path)
    checksum_path = f"{directory}/.{name}.checksum"
    info = storage.stat(path)
    if (
        info
        and storage.exists(checksum_path)
        and storage.read_json(checksum_path, str) != _compute_checksum(path)
    ):
        backup_path = (
            f"{directory}/edited-{datetime.fromtimestamp(info.modified, UTC):%Y-%m-%dT%H%M%S}-{name}"
        )
        storage.copy(path, backup_path, permissions=info.permissions, durable=True)
        log.warning("%s has been edited since it was written. The edited list is now %s.", path, backup_path)
    yield
    storage.write_json(checksum_path, _compute_checksum(path))


def _format_table(issues: list[LabelIssueRow], kept_count: int) -> list[Column]:
    return [
        StringArray.from_list(issue.id for issue in issues),
        *(StringArray.from_list(issue.kept_values[index] for issue in issues) for index in range(kept_count)),
        StringArray.from_list(issue.suggested_label for issue in issues),
        StringArray.from_list(issue.given_label for issue in issues),
        np.array([issue.margin for issue in issues]),
        [issue.contributions for issue in issues],
    ]


def _compute_checksum(path: str) -> str:
    with storage.open(path) as file:
        return hashlib.sha256(file.read()).hexdigest()
