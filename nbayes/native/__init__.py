"""`@kernel`: a function that Numba compiles, for exactly the types in its annotations, on first use.

Kernels release the GIL and allocate nothing: callers pass in the arrays to fill.
"""

from nbayes.native.ahead_of_time import compile_all_kernels, compile_for_installation
from nbayes.native.array_types import (
    F32,
    F64,
    I64,
    U8,
    U16,
    U32,
    U64,
    Matrix,
    OutF32,
    OutF64,
    OutI64,
    OutMatrix,
    OutU8,
    OutU16,
    OutU32,
    OutU64,
    make_readonly_array_type,
    make_writable_array_type,
)
from nbayes.native.decorators import inline, kernel, to_int64

__all__ = [
    "F32",
    "F64",
    "I64",
    "U8",
    "U16",
    "U32",
    "U64",
    "Matrix",
    "OutF32",
    "OutF64",
    "OutI64",
    "OutMatrix",
    "OutU8",
    "OutU16",
    "OutU32",
    "OutU64",
    "compile_all_kernels",
    "compile_for_installation",
    "inline",
    "kernel",
    "make_readonly_array_type",
    "make_writable_array_type",
    "to_int64",
]
