"""The block file format: blocks of named NumPy arrays, each of which can be read or memory-mapped alone.

    block … block | footer (JSON) | the footer's length and checksum | format version | magic

Kernels don't check bounds, so every byte is covered by a checksum that is verified before use.
"""

import io
import itertools
import struct
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

import msgspec
import numpy as np
import xxhash

from nbayes import storage
from nbayes.errors import ModelError, UnsupportedFormatVersionError
from nbayes.runtime import progress

FORMAT_VERSION = 3
MAGIC = b"nbayes"
TRAILER = struct.Struct("<QQH6s")
CACHE_LINE_BYTES = 64
ALIGNMENT = 192  # whole cache lines, and a multiple of every item size in use, 6 included
TAIL_BYTES = 1 << 17  # The first read is this long, which covers most footers.
READ_BYTES = 1 << 22

Block = Mapping[str, np.ndarray]


class BlockInfo(msgspec.Struct, array_like=True):
    offset: int
    size: int
    checksum: int
    arrays: dict[str, tuple[str, tuple[int, ...], int]]  # name → dtype, shape, offset in the block
    tag: Any


class Footer(msgspec.Struct, rename={"blocks": "pages"}):
    meta: dict[str, Any]
    blocks: list[BlockInfo]


class BlockWriter:
    def __init__(self, file: BinaryIO, meta: dict[str, Any]) -> None:
        self.footer = Footer(meta, [])
        self._file = file
        self._end = 0

    def add(self, block: Block, tag: Any = None) -> None:
        """Append `block`. `tag` is stored in the footer, so that blocks can be selected unread."""
        checksum = xxhash.xxh3_64()
        size = 0
        arrays = {}
        for name, array in block.items():
            arrays[name] = (array.dtype.str, array.shape, size)
            content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            for chunk in (content, bytes(-len(content) % ALIGNMENT)):
                checksum.update(chunk)
                self._file.write(chunk)
                size += len(chunk)
        self.footer.blocks.append(BlockInfo(self._end, size, checksum.intdigest(), arrays, tag))
        self._end += size
        progress.advance(0)

    def extend(self, tagged_blocks: Iterable[tuple[Block, Any]]) -> None:
        for block, tag in tagged_blocks:
            self.add(block, tag)

    def finish(self) -> None:
        footer = msgspec.json.encode(self.footer)
        self._file.write(
            footer + TRAILER.pack(len(footer), xxhash.xxh3_64_intdigest(footer), FORMAT_VERSION, MAGIC)
        )


@contextmanager
def write_blocks(path: str, **meta: Any) -> Iterator[BlockWriter]:
    """Yield a writer for a new block file, whose footer stores `meta`."""
    with storage.create(path) as file:
        writer = BlockWriter(file, meta)
        yield writer
        writer.finish()


def write_blocks_to_memory(tagged_blocks: Iterable[tuple[Block, Any]], **meta: Any) -> "BlockFile":
    """Return an in-memory block file of these (block, tag) tuples."""
    writer = BlockWriter(file := io.BytesIO(), meta)
    writer.extend(tagged_blocks)
    writer.finish()
    return BlockFile("a file in memory", np.frombuffer(file.getbuffer(), np.uint8))


def write_block(path: str, block: Block, **meta: Any) -> None:
    with write_blocks(path, **meta) as writer:
        writer.add(block)


class BlockFile:
    """Reads a block file, verifying each block's checksum as it is read."""

    def __init__(self, path: str, content: np.ndarray | None = None) -> None:
        """Read the footer. With `content` from `read_into_memory`, `path` is never accessed."""
        self.path = path
        self._content = content
        self.size = _get_file_size(path) if content is None else len(content)
        end = self.size - TRAILER.size
        if end < 0:
            raise self._make_corruption_error()
        tail = self._read_bytes(max(0, self.size - TAIL_BYTES), min(self.size, TAIL_BYTES))
        length, checksum, version, magic = TRAILER.unpack(tail[-TRAILER.size :])
        if magic != MAGIC or length > end:
            raise self._make_corruption_error()
        validate_format_version(path, version)
        footer_bytes = tail[-TRAILER.size - length : -TRAILER.size]
        if len(footer_bytes) < length:
            footer_bytes = self._read_bytes(end - length, length)
        if xxhash.xxh3_64_intdigest(footer_bytes) != checksum:
            raise self._make_corruption_error()
        footer = msgspec.json.decode(footer_bytes, type=Footer)
        self.meta = footer.meta
        self.blocks = footer.blocks

    def __len__(self) -> int:
        return len(self.blocks)

    def __getitem__(self, index: int) -> Block:
        return self.read(range(index, index + 1))[1][0]

    def __iter__(self) -> Iterator[Block]:
        return (block for block, _ in self.iter_tagged())

    def iter_tagged(self, indices: range | None = None) -> Iterator[tuple[Block, Any]]:
        """Yield (block, tag) for `indices`, or for all. Reads are coalesced, as remote calls are slow."""
        indices = range(len(self)) if indices is None else indices
        for _, adjacent in itertools.groupby(indices, lambda index: self.blocks[index].offset // READ_BYTES):
            group = list(adjacent)
            tags = [self.blocks[index].tag for index in group]
            yield from zip(self.read(range(group[0], group[-1] + 1))[1], tags, strict=True)

    def ensure_local(self, indices: range | None = None) -> "BlockFile":
        """Return this file if it is local, or else a temporary local copy of the blocks at `indices`."""
        if storage.is_local(self.path):
            return self
        directory = tempfile.mkdtemp(prefix="nbayes-")
        with ExitStack() as on_failure:
            on_failure.callback(storage.remove, directory)
            with write_blocks(f"{directory}/copy", **self.meta) as writer:
                writer.extend(self.iter_tagged(indices))
            copy = BlockFile(f"{directory}/copy")
            weakref.finalize(copy, on_failure.pop_all().close)
        return copy

    def read(self, indices: range) -> tuple[np.ndarray, list[Block]]:
        """Read consecutive blocks in one call. Return their bytes, and the blocks as views of them."""
        infos = self.blocks[indices.start : indices.stop]
        size = sum(info.size for info in infos)
        content = np.frombuffer(self._read_bytes(infos[0].offset, size) if size else b"", np.uint8)
        blocks: list[Block] = []
        for info in infos:
            block_bytes = content[info.offset - infos[0].offset :][: info.size]
            if xxhash.xxh3_64_intdigest(block_bytes.data) != info.checksum:
                raise self._make_corruption_error()
            blocks.append(
                {
                    name: np.ndarray(shape, dtype, block_bytes, offset)
                    for name, (dtype, shape, offset) in info.arrays.items()
                }
            )
        progress.advance(0)
        return content, blocks

    def verify(self) -> None:
        """Raise ModelError if any block is corrupt."""
        for _ in self:
            pass

    def _read_bytes(self, offset: int, length: int) -> memoryview:
        if self._content is None:
            return storage.read(self.path, offset, length)
        return self._content[offset : offset + length].data

    def _make_corruption_error(self) -> ModelError:
        return ModelError(f"{self.path} is damaged: it was truncated or modified after it was written.")


def read_into_memory(path: str) -> np.ndarray:
    """Return a file's bytes, aligned to a cache line. Unlike a memory map, they survive a rewrite of it."""
    size = _get_file_size(path)
    buffer = np.empty(size + CACHE_LINE_BYTES, np.uint8)
    content = buffer[-buffer.ctypes.data % CACHE_LINE_BYTES :][:size]
    with storage.open(path) as file:
        return content[: file.readinto(content.data)]  # type: ignore[attr-defined]


def _get_file_size(path: str) -> int:
    if (info := storage.stat(path)) is None:
        raise ModelError(f"{path} is missing.")
    return info.size


def validate_format_version(path: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise UnsupportedFormatVersionError(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this nbayes reads. "
            "Upgrade nbayes."
        )


def downcast(counts: np.ndarray) -> np.ndarray:
    """Return the non-negative integers `counts` in the smallest dtype that holds them."""
    return counts.astype(np.min_scalar_type(int(counts.max(initial=0))), copy=False)
