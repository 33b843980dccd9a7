"""The errors that users see as a message rather than a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from nbayes.messages import escape_control_characters, escape_message, format_setting

# Collects the unusable input files, as file name → message. With None, the first such file raises.
FileErrors = dict[str, str] | None


class NBayesError(Exception):
    """An error that the user can fix. If it concerns one setting, `setting` and `value` identify that."""

    def __init__(self, *arguments: str, setting: str | None = None, value: object = None) -> None:
        super().__init__(*arguments)
        self.setting = setting
        self.value = value

    def __str__(self) -> str:
        prefix = f"{format_setting(self.setting).strip('`')}: " if self.setting else ""
        return escape_message(prefix + super().__str__())


class DataError(NBayesError):
    """The input is invalid."""


class UnreadableFileError(DataError):
    """A whole file is invalid. The code that raises this lacks its name, which `attach_file_name` adds."""


class InputFileError(DataError):
    """One input file is invalid or unreadable."""

    def __init__(self, file: str, problem: str) -> None:
        super().__init__(file, problem)
        self.file = file

    def __str__(self) -> str:
        return f"{escape_control_characters(self.file)}: {escape_message(self.args[1])}"


class InputChangedError(DataError):
    """The input has changed since the run was planned, so the run must plan again."""


class FileChangedError(InputFileError, InputChangedError):
    """One input file changed while it was being read."""


class ModelError(NBayesError):
    """A stored model or count is missing or corrupt."""


class UnsupportedFormatVersionError(ModelError):
    """A stored model or count has a format that only a later release can read."""


class SettingError(NBayesError):
    """A setting has an invalid value."""


class Refused(NBayesError):
    """The promotion gate refused a new version."""


class ClusterError(NBayesError):
    """HDFS, YARN or an object store denied a request, failed or is unreachable."""


@contextmanager
def collect_file_errors(file_errors: FileErrors) -> Iterator[None]:
    """Add the block's file error to `file_errors` and suppress it. If `file_errors` is None, raise it."""
    try:
        yield
    except (InputFileError, PermissionError) as error:
        if file_errors is None:
            raise
        if isinstance(error, PermissionError):
            error = InputFileError(error.filename, f"{error.strerror}.")
        file_errors.setdefault(error.file, str(error))


@contextmanager
def attach_file_name(name: str) -> Iterator[None]:
    """Convert the block's UnreadableFileError or PermissionError to an InputFileError for file `name`."""
    try:
        yield
    except UnreadableFileError as error:
        raise InputFileError(name, str(error)) from None
    except PermissionError as error:
        raise InputFileError(name, f"{error.strerror}.") from None


def format_install_hint(extra: str) -> str:
    """Return how to install `extra`. That needs the source directory, as nbayes is on no package index."""
    return f'Install the {extra} extra: in the source directory of nbayes, run pip install ".[{extra}]"'


def format_error(error: Exception) -> str:
    """Return the message of `error` for users, without the errno of an OSError."""
    if isinstance(error, OSError) and error.filename:
        return escape_control_characters(f"{error.filename}: {error.strerror}.")
    return escape_message(str(error))
