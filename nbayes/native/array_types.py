"""Annotations for kernel parameters. Arrays are C-contiguous, and only the `Out` types are writable."""

from typing import Annotated, Any

import numba
import numpy as np
from numba import types

SCALAR_TYPES = {int: types.int64, float: types.float64, bool: types.boolean, np.uint64: types.uint64}


def make_readonly_array_type(dtype: Any, dimensions: int = 1) -> types.Array:
    """Return the Numba type of a read-only array."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=True)


def make_writable_array_type(dtype: Any, dimensions: int = 1) -> types.Array:
    """Return the Numba type of a writable array."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C")


U8 = Annotated[np.ndarray, make_readonly_array_type(np.uint8)]
U16 = Annotated[np.ndarray, make_readonly_array_type(np.uint16)]
U32 = Annotated[np.ndarray, make_readonly_array_type(np.uint32)]
U64 = Annotated[np.ndarray, make_readonly_array_type(np.uint64)]
I64 = Annotated[np.ndarray, make_readonly_array_type(np.int64)]
F32 = Annotated[np.ndarray, make_readonly_array_type(np.float32)]
F64 = Annotated[np.ndarray, make_readonly_array_type(np.float64)]
Matrix = Annotated[np.ndarray, make_readonly_array_type(np.float64, 2)]
OutU8 = Annotated[np.ndarray, make_writable_array_type(np.uint8)]
OutU16 = Annotated[np.ndarray, make_writable_array_type(np.uint16)]
OutU32 = Annotated[np.ndarray, make_writable_array_type(np.uint32)]
OutU64 = Annotated[np.ndarray, make_writable_array_type(np.uint64)]
OutI64 = Annotated[np.ndarray, make_writable_array_type(np.int64)]
OutF32 = Annotated[np.ndarray, make_writable_array_type(np.float32)]
OutF64 = Annotated[np.ndarray, make_writable_array_type(np.float64)]
OutMatrix = Annotated[np.ndarray, make_writable_array_type(np.float64, 2)]
