"""`@kernel` and `@inline`, which have Numba compile a function."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_args

import numba
import numpy as np

from nbayes.native.array_types import SCALAR_TYPES
from nbayes.native.cache import create_kernel_cache

Function = TypeVar("Function", bound=Callable[..., Any])

JIT_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

to_int64 = cast(Callable[[Any], int], np.int64)  # A cast for kernels, where `int` leaves a value unsigned.

kernel_loaders: list[Callable[[], Any]] = []  # one for each kernel that has been imported
_compile_lock = threading.Lock()


def kernel(function: Function) -> Function:
    """Return a wrapper that compiles `function` on its first call, or loads it from the cache."""
    dispatcher = None

    def load_dispatcher() -> Any:
        nonlocal dispatcher
        with _compile_lock:
            if dispatcher is None:
                dispatcher = _compile_kernel(function)
        return dispatcher

    @functools.wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        return (dispatcher or load_dispatcher())(*arguments)

    kernel_loaders.append(load_dispatcher)
    return cast(Function, call_kernel)


def _compile_kernel(function: Callable[..., Any]) -> Any:
    """Return a Numba dispatcher that accepts exactly the types in the annotations of `function`."""
    hints = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    dispatcher: Any = numba.njit(**JIT_OPTIONS)(function)
    dispatcher._cache = create_kernel_cache(function)
    dispatcher.compile(tuple(SCALAR_TYPES.get(hint) or get_args(hint)[1] for hint in hints))
    dispatcher.disable_compile()
    return dispatcher


def inline(function: Function) -> Function:
    """Register a helper function that is inlined into the kernels that call it."""
    return cast(Function, numba.extending.register_jitable(forceinline=True, **JIT_OPTIONS)(function))
