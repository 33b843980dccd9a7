"""String arrays: spans of one UTF-8 byte array, the form in which kernels receive text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nbayes.native import I64, U8, OutI64, OutU8, OutU64, inline, kernel
from nbayes.native.hashing import PADDING_BYTES, PREFETCH_DISTANCE, hash_bytes
from nbayes.native.intrinsics import load_word, prefetch, store_word
from nbayes.storage.blocks import Block, downcast

if TYPE_CHECKING:
    import pyarrow as pa


BULK_DECODE_THRESHOLD = 100  # strings
_ZERO_OFFSET = np.zeros(1, np.int64)


@dataclass(frozen=True, slots=True)
class StringArray:
    """An array of strings: `starts` and `ends` have shape (n_rows,) or, for a table, (n_rows, n_columns)."""

    data: np.ndarray  # uint8
    starts: np.ndarray  # int64
    ends: np.ndarray  # int64

    @classmethod
    def from_lengths(cls, data: np.ndarray, *lengths: np.ndarray) -> "StringArray":
        """Return the consecutive strings in `data` whose byte lengths are `lengths`, concatenated."""
        offsets = compute_offsets(*lengths)
        return cls(data, offsets[:-1], offsets[1:])

    @classmethod
    def from_list(cls, strings: Iterable[str]) -> "StringArray":
        encoded = [string.encode(errors="replace") for string in strings]
        data = np.frombuffer(b"".join(encoded), np.uint8)
        return cls.from_lengths(data, np.fromiter(map(len, encoded), np.int64, len(encoded)))

    @classmethod
    def from_arrow(cls, array: "pa.Array") -> "StringArray":
        """Return a view of a string or binary array. Nulls become empty strings."""
        import pyarrow as pa

        if not len(array):
            return cls.empty(0)
        validity, offsets, data = array.buffers()
        is_large = pa.types.is_large_string(array.type) or pa.types.is_large_binary(array.type)
        rows = slice(array.offset, array.offset + len(array) + 1)
        offsets = np.frombuffer(offsets, np.int64 if is_large else np.int32, rows.stop)[rows].astype(np.int64)
        starts = offsets[:-1]
        ends = offsets[1:]
        if array.null_count:
            valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows][: len(array)]
            ends = np.where(valid, ends, starts)
        return cls(np.frombuffer(data or b"", np.uint8), starts, ends)

    @classmethod
    def from_block(cls, block: Block, name: str) -> "StringArray":
        return cls.from_lengths(block[name], block[f"{name} lengths"])

    @classmethod
    def empty(cls, *shape: int) -> "StringArray":
        """Return an array of empty strings."""
        zeros = np.zeros(shape, np.int64)
        return cls(np.empty(0, np.uint8), zeros, zeros)

    @classmethod
    def concatenate(cls, parts: Sequence["StringArray"]) -> "StringArray":
        """Return all the rows of `parts`, packed into a new buffer that ends with PADDING_BYTES."""
        offsets = compute_offsets(*(part.lengths.ravel() for part in parts))
        data = np.empty(offsets[-1] + PADDING_BYTES, np.uint8)
        string_count = 0
        for part in parts:
            _pack_strings(part.data, part.starts.ravel(), part.ends.ravel(), data[offsets[string_count] :])
            string_count += part.starts.size
        return cls(data, offsets[:-1], offsets[1:]).reshape(sum(map(len, parts)), *parts[0].starts.shape[1:])

    @classmethod
    def column_stack(cls, columns: Sequence["StringArray"], row_count: int) -> "StringArray":
        """Return a table of shape (row_count, n_columns). Columns that share a buffer are not copied."""
        if not columns:
            return cls.empty(row_count, 0)
        if any(column.data is not columns[0].data for column in columns):
            return cls.concatenate(columns).reshape(len(columns), row_count).transpose()
        starts = np.array([column.starts for column in columns])
        ends = np.array([column.ends for column in columns])
        return cls(columns[0].data, starts, ends).transpose()

    @classmethod
    def join(cls, columns: Sequence["StringArray"], separator: str) -> "StringArray":
        """Return each row's strings, joined by `separator`."""
        if len(columns) == 1:
            return columns[0]
        separators = cls.from_list([separator])
        return cls.concatenate_elementwise(
            [part for column in columns for part in (separators, column)][1:], len(columns[0])
        )

    @classmethod
    def concatenate_elementwise(cls, parts: Sequence["StringArray"], row_count: int) -> "StringArray":
        """Return the row-wise concatenation of `parts`, packed. A part with a single string is broadcast."""
        offsets = compute_offsets(sum((part.lengths for part in parts), np.zeros(row_count, np.int64)))
        data = np.empty(offsets[-1] + PADDING_BYTES, np.uint8)
        cursors = offsets[:-1].copy()
        for part in parts:
            _append_strings(part.data, part.starts, part.ends, cursors, data)
        return cls(data, offsets[:-1], offsets[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> "StringArray":
        """Return the strings at a slice, mask or index array. No bytes are copied."""
        return StringArray(self.data, self.starts[rows], self.ends[rows])

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    @property
    def width(self) -> int:
        return self.starts.shape[1] if self.starts.ndim > 1 else 1

    def reshape(self, *shape: int) -> "StringArray":
        return StringArray(self.data, self.starts.reshape(shape), self.ends.reshape(shape))

    def flatten(self) -> "StringArray":
        return StringArray(self.data, self.starts.ravel(), self.ends.ravel())

    def transpose(self) -> "StringArray":
        return StringArray(self.data, self.starts.T.copy(), self.ends.T.copy())

    def pack(self) -> "StringArray":
        """Return a copy whose strings are contiguous and followed by PADDING_BYTES."""
        return StringArray.concatenate([self])

    def compute_hashes(self, seeds: np.ndarray | None = None) -> np.ndarray:
        """Return each row's hash, of shape (n_rows,). To chain columns, pass earlier hashes as `seeds`."""
        hashes = np.zeros(len(self), np.uint64) if seeds is None else seeds.copy()
        cells = self.flatten()
        hashed_count = _hash_rows(cells.data, cells.starts, cells.ends, self.width, hashes)
        if hashed_count < len(self):
            hashes[hashed_count:] = self[hashed_count:].pack().compute_hashes(hashes[hashed_count:])
        return hashes

    def to_list(self) -> list[str]:
        if len(self) > BULK_DECODE_THRESHOLD:
            # Decoding once and splitting is several times as fast, but fails if a string contains a NUL.
            terminated = StringArray.concatenate_elementwise([self, StringArray.from_list("\0")], len(self))
            strings = str(terminated.data[: -PADDING_BYTES - 1].data, "utf-8", "replace").split("\0")
            if len(strings) == len(self):
                return strings
        data = self.data.data
        spans = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [str(data[start:end], "utf-8", "replace") for start, end in spans]

    def to_arrow(self) -> "pa.Array":
        import pyarrow as pa

        buffers = [None, pa.py_buffer(compute_offsets(self.lengths)), pa.py_buffer(self.pack().data)]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)

    def to_block(self, name: str) -> Block:
        lengths = self.lengths
        data = np.empty(lengths.sum() + PADDING_BYTES, np.uint8)
        _pack_strings(self.data, self.starts, self.ends, data)
        return {name: data[:-PADDING_BYTES], f"{name} lengths": downcast(lengths)}


def compute_offsets(*lengths: np.ndarray) -> np.ndarray:
    """Return the prefix sums of the concatenated `lengths`, from 0, of shape (n_lengths + 1,)."""
    offsets = np.concatenate((_ZERO_OFFSET, *lengths), dtype=np.int64, casting="unsafe")
    _accumulate(offsets)  # several times as fast as NumPy's cumsum
    return offsets


@inline
def copy_bytes(source: np.ndarray, start: int, end: int, target: np.ndarray, offset: int) -> int:
    """Copy `source[start:end]` to `target[offset:]` and return its end. Up to 7 more bytes change."""
    target_end = offset + end - start
    while start < end and start + 8 <= len(source):
        store_word(target, offset, load_word(source, start))
        start += 8
        offset += 8
    while start < end:
        target[offset] = source[start]
        start += 1
        offset += 1
    return target_end


@kernel
def _pack_strings(data: U8, starts: I64, ends: I64, packed: OutU8) -> None:
    offset = start = end = 0
    for row in range(len(starts)):
        prefetch(data, starts[min(row + PREFETCH_DISTANCE, len(starts) - 1)])
        if starts[row] != end:  # Adjacent strings are copied together.
            offset = copy_bytes(data, start, end, packed, offset)
            start = starts[row]
        end = ends[row]
    copy_bytes(data, start, end, packed, offset)


@kernel
def _append_strings(data: U8, starts: I64, ends: I64, cursors: OutI64, target: OutU8) -> None:
    """Copy each row's string to its cursor. Unlike `copy_bytes`, this never writes past its end."""
    for row in range(len(cursors)):
        source_row = np.uint64(min(row, len(starts) - 1))
        start = starts[source_row]
        length = ends[source_row] - start
        offset = cursors[row]
        if length >= 8:
            for index in range(0, length - 8, 8):
                store_word(target, offset + index, load_word(data, start + index))
            store_word(target, offset + length - 8, load_word(data, start + length - 8))
        else:
            for index in range(length):
                target[np.uint64(offset + index)] = data[np.uint64(start + index)]
        cursors[row] = offset + length


@kernel
def _hash_rows(data: U8, starts: I64, ends: I64, width: int, seeds: OutU64) -> int:
    """Hash rows into `seeds` until one lacks PADDING_BYTES after it. Return the number of rows hashed."""
    for row in range(len(seeds)):
        seed = seeds[row]
        for cell in range(row * width, (row + 1) * width):
            if ends[cell] + PADDING_BYTES > len(data):
                return row
            seed = hash_bytes(data, starts[cell], ends[cell], seed)
        seeds[row] = seed
    return len(seeds)


@kernel
def _accumulate(values: OutI64) -> None:
    total = 0
    for index in range(len(values)):
        total += values[index]
        values[index] = total
