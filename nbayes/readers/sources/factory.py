"""Selecting the `DataSource` for a caller's data, or for a file that a source has listed."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from nbayes import storage
from nbayes.errors import DataError
from nbayes.readers.data_source import DataSource
from nbayes.readers.frames import is_tabular
from nbayes.readers.sources.delta import DeltaSource
from nbayes.readers.sources.files import FileSource
from nbayes.readers.sources.frame import FrameSource
from nbayes.readers.splits import InputFile

if TYPE_CHECKING:
    from nbayes.features.terms import MatrixSpec


def create_source(data: DataSource | storage.Paths) -> DataSource:
    """Return the source for one location or several, without accessing them. A source is returned as is."""
    if isinstance(data, DataSource):
        return data
    is_single = isinstance(data, str | bytes | Mapping) or not isinstance(data, Iterable)
    locations = [data] if is_single else list(cast(Iterable[Any], data))
    patterns = [os.fspath(location) for location in locations if isinstance(location, str | os.PathLike)]
    if len(patterns) < len(locations):
        raise DataError(f"Expected paths, a DataFrame or an Arrow stream, not this {type(data).__name__}.")
    return FileSource(patterns)


@contextmanager
def open_source(data: Any, matrix: "MatrixSpec | None" = None) -> Iterator[DataSource]:
    """Yield the source for locations, a frame or an Arrow stream. A frame's file is deleted on exit."""
    if is_tabular(data):
        with tempfile.TemporaryDirectory(prefix="nbayes-") as directory:
            yield FrameSource.from_frame(data, directory, matrix)
    else:
        yield create_source(data)


def get_file_source(file: InputFile) -> DataSource:
    """Return a source that can read and identify `file`. This works in a map task on another machine."""
    return DeltaSource(file.table) if file.table else create_source([file.path])
