"""`DataSource`: the interface through which training, prediction, the inbox and `purge` access data.

A new source is a module in `readers/sources/` and a case in `create_source`. One whose inputs are not file
paths needs more: see docs/architecture.md.
"""

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from nbayes.config.settings import Settings
from nbayes.errors import FileErrors
from nbayes.readers.raw_batch import ColumnProjection, RawBatch
from nbayes.readers.splits import InputFile, Partition, Split
from nbayes.schema.definition import Schema
from nbayes.storage import ReadPermissions

if TYPE_CHECKING:
    from nbayes.features.terms import MatrixSpec

# Each batch, with the file that it ends in and an estimate of the split's bytes read so far.
RawBatches = Generator[tuple[RawBatch, InputFile, int]]


@runtime_checkable
class DataSource(Protocol):
    """Lists and partitions data, identifies its content, and reads it in batches.

    The unit of listing is an `InputFile`. A map task receives only serialized files and splits, and gets
    their source from `get_file_source`, so checksums and batches must depend on the arguments alone.
    """

    description: str  # for messages
    matrix: "MatrixSpec | None" = None  # set if the texts encode the rows of a feature matrix

    @property
    def patterns(self) -> list[str]:
        """The absolute locations from which `create_source` recreates this source. Empty if it can't."""

    def list_files(self, file_errors: FileErrors = None, *, missing_ok: bool = False) -> list[InputFile]:
        """Return the current files, each with a `change_token` that differs whenever its content may.

        With `file_errors`, unusable files are recorded there, and the result may be empty.
        With `missing_ok`, a location that no longer exists is skipped.
        """

    def plan_partitions(
        self,
        files: Sequence[InputFile],
        settings: Settings,
        split_bytes: int,
        schema: Schema | None = None,
        *,
        is_inbox: bool = False,
    ) -> list[Partition]:
        """Return `files`, in order, as partitions whose splits have about `split_bytes` each.

        `schema` is the model's, at prediction.
        """

    def get_permissions(self, files: Sequence[InputFile], destination: str) -> ReadPermissions:
        """Return the read permissions that data derived from `files` inherits at `destination`."""

    def get_file_id(self, file: InputFile) -> str | None:
        """Return an ID that survives a rename or an append and is never reused, or None if there is none."""

    def compute_checksums(self, file: InputFile, sizes: Sequence[int], decompress: bool) -> list[str]:
        """Return the checksum of the first `size` bytes, for each of the ascending `sizes` in the content.

        With `decompress`, the content is the decompressed data, and a checksum of all of it is appended.
        """

    def read_batches(self, split: Split, projection: ColumnProjection, file_errors: FileErrors) -> RawBatches:
        """Yield the rows of `split`, with at least the columns in `projection`."""
