"""The data source for a DataFrame or an Arrow stream, which jobs read from a temporary Parquet file."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from nbayes import storage
from nbayes.errors import FileErrors
from nbayes.readers.discovery import discover_files
from nbayes.readers.frames import write_parquet
from nbayes.readers.sources.files import FileSource
from nbayes.readers.splits import InputFile
from nbayes.storage import ReadPermissions

if TYPE_CHECKING:
    from nbayes.features.terms import MatrixSpec

FRAME_NAME = "table"  # replaces the temporary path in row IDs and messages


class FrameSource(FileSource):
    """A fixed list of temporary `files`. It has no patterns, as a frame can't be listed after its run."""

    def __init__(self, files: Sequence[InputFile], matrix: "MatrixSpec | None" = None) -> None:
        super().__init__([])
        self._files = files
        self.description = FRAME_NAME
        self.matrix = matrix

    @classmethod
    def from_frame(cls, frame: Any, directory: str, matrix: "MatrixSpec | None") -> "FrameSource":
        """Write `frame` into the temporary `directory`, and return its source."""
        path = f"{directory}/{FRAME_NAME}.parquet"
        write_parquet(frame, path)
        return cls([replace(file, name=FRAME_NAME) for file in discover_files([path])], matrix)

    def list_files(self, file_errors: FileErrors = None, *, missing_ok: bool = False) -> list[InputFile]:
        return list(self._files)

    def get_permissions(self, files: Sequence[InputFile], destination: str) -> ReadPermissions:
        return super().get_permissions([], destination)  # The temporary file is private, but a frame isn't.


def is_frame_file(file: InputFile) -> bool:
    return file.name == FRAME_NAME != storage.get_name(file.path)
