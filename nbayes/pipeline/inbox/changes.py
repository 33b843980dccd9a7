"""The two sides that file matching and row matching compare, and the jobs that read files for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nbayes.jobs.base import Job
from nbayes.pipeline.inbox.commit_log import ScoredFile
from nbayes.readers.splits import InputFile, Split
from nbayes.runners.base import Runner
from nbayes.runtime import progress


@dataclass(eq=False, slots=True)
class StaleEntry:
    """A commit log entry whose file has changed or is no longer listed."""

    entry: ScoredFile
    is_foreign: bool = False  # recorded under other inbox patterns, as before the project was moved
    is_path_listed: bool = False  # whether the inbox still has a file at its path
    is_matched: bool = False
    is_retained: bool = False  # whether it outlasts this run, as a file that wasn't read may match it


@dataclass(eq=False, slots=True)
class ChangedInput:
    """A listed file without an up-to-date entry, and what matching has determined about it."""

    file: InputFile  # Matching sets its `scored_bytes` or `scored_ranges`.
    file_id: str | None
    path_entries: list[StaleEntry] = field(default_factory=list)  # the earlier entries for its path
    entry: ScoredFile | None = None  # to commit once it is scored; None if it is left for a later run
    partial_entry: ScoredFile | None = None  # to commit if scoring fails: the content that was matched
    is_scored: bool = False  # whether all of its content was matched


def run_file_job(
    job: type[Job], tasks: Sequence[tuple[Any, ...]], runner: Runner, file_errors: dict[str, str]
) -> dict[str, list[str]]:
    """Run `job` on `tasks` that each start with a file. Returns the results of readable files, by name."""
    if not tasks:
        return {}
    files = tuple(task[0] for task in tasks)
    sizes = [file.size for file in files]
    runner = runner.select_runner_for_size(sum(sizes))
    staged_files = runner.stage_split(Split(files, (), sum(sizes))).files
    staged_tasks = [(file, *task[1:]) for file, task in zip(staged_files, tasks, strict=True)]
    with progress.show_bar(job.__name__, sum(sizes)):
        output = runner.run(job, None, runner.partition_tasks(staged_tasks, sizes))
    file_errors.update((name, value) for name, value in output if isinstance(value, str))
    return {name: value for name, value in output if not isinstance(value, str)}
