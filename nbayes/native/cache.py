"""Numba's on-disk cache, adjusted for short processes and read-only installations."""

import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import xxhash
from llvmlite import binding as llvm
from numba.core import caching, config

from nbayes import __version__
from nbayes.messages import get_logger

log = get_logger(__name__)

# With these environment variables, Numba targets a baseline CPU that any machine of its type supports.
PORTABLE_CPU = {"x86_64": "x86-64-v2"}.get(platform.machine(), "generic")
PORTABLE_ENVIRONMENT = {"NUMBA_CPU_NAME": PORTABLE_CPU, "NUMBA_CPU_FEATURES": ""}
PORTABLE_SUFFIX = ".portable"  # in the file names of portable kernels


@cache
def _hash_sources(path: str) -> str:
    """Return a hash of the file at `path` and of this package, from which any kernel may inline code."""
    sources = [Path(path), *sorted(Path(__file__).parent.glob("*.py"))]
    return xxhash.xxh3_64_hexdigest(b"".join(source.read_bytes() for source in sources))


def _serialize_globals(function: FunctionType) -> Iterator[bytes]:
    """Yield the global values that Numba compiles into a kernel and its helpers, from any module."""
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, FunctionType) and value is not function:
            yield _hash_sources(value.__code__.co_filename).encode()
            yield from _serialize_globals(value)
        elif isinstance(value, np.ndarray):
            yield value.tobytes()
        elif isinstance(value, int | float | bytes | str | tuple | np.generic | np.dtype):
            yield repr(value).encode()


class _ContentStampMixin:
    """Stamps cached kernels by their sources' content, as modification times don't survive archives."""

    def __init__(self, function: FunctionType, path: str) -> None:
        super().__init__(function, path)  # type: ignore[call-arg]
        content = b" ".join([_hash_sources(path).encode(), *_serialize_globals(function)])
        self._stamp = f"{__version__}-{vars(config)['BOUNDSCHECK']}-{xxhash.xxh3_64_hexdigest(content)}"

    def get_source_stamp(self) -> str:
        return self._stamp


class _UserProvidedLocator(_ContentStampMixin, caching.UserProvidedCacheLocator): ...


class _InTreeLocator(_ContentStampMixin, caching.InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        # Numba requires write access, but kernels compiled at installation need only be read.
        if not any(Path(self.get_cache_path()).glob("*.nbi")):
            super().ensure_cache_path()


class _UserWideLocator(_ContentStampMixin, caching.UserWideCacheLocator): ...


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = [_UserProvidedLocator, _InTreeLocator, _UserWideLocator]  # noqa: RUF012

    def reduce(self, cres: Any) -> Any:
        """Strip the bitcode, which Numba caches for inlining, to its symbol names: loading needs no more."""
        (name, code_format, (machine_code, bitcode)), *rest = super().reduce(cres)
        module = llvm.parse_bitcode(bitcode)
        symbols = (*module.functions, *module.global_variables)
        stub = "".join(
            f'@"{symbol.name}" = global i8 0\n'
            for symbol in symbols
            if symbol.name and not symbol.is_declaration
        )
        return (name, code_format, (machine_code, llvm.parse_assembly(stub).as_bitcode())), *rest


class _PortableCacheImpl(_CacheImpl):
    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return super().get_filename_base(fullname, abiflags) + PORTABLE_SUFFIX


class KernelCache(caching.FunctionCache):
    """The cache of one kernel. In a read-only directory, it falls back to the portable build."""

    _impl_class = _CacheImpl

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first load its whole compiler, and SciPy: 0.4 s that cached machine code doesn't need.
        compiled = self._load_overload(sig, target_context)
        if compiled is None and not os.access(self.cache_path, os.W_OK):
            # A build for this CPU couldn't be saved, so every process would repeat it.
            compiled = _PortableCache(self._py_func)._load_overload(sig, target_context)
        if compiled is None:
            _warn_once("Compiling kernels on their first use. `nbayes compile` does them all at once.")
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full or read-only disk only costs the next run a compilation.
            super().save_overload(sig, data)


class _PortableCache(KernelCache):
    _impl_class = _PortableCacheImpl

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        signature, (target_triple, _cpu, _features), code_hashes = super()._index_key(sig, codegen)
        return signature, target_triple, code_hashes


def create_kernel_cache(function: Any) -> Any:
    """Return the Numba cache for the kernel `function`, or a null cache if no directory is usable."""
    is_portable = PORTABLE_ENVIRONMENT.items() <= os.environ.items()
    try:
        return (_PortableCache if is_portable else KernelCache)(function)
    except RuntimeError:  # No directory is writable or holds compiled kernels.
        _warn_once(
            "Compiling kernels, with no writable cache directory. To avoid that on every run, have the "
            "installation's owner run `nbayes compile`, or set NUMBA_CACHE_DIR to a writable directory."
        )
        return caching.NullCache()


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
