"""Process-wide tuning of BLAS, the garbage collector and malloc."""

import ctypes
import gc
import os
import sys

# The parameters of glibc's mallopt.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3

_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def configure_process() -> None:
    """Tune BLAS and the garbage collector for nbayes. Call this before NumPy and Numba are imported."""
    # OpenBLAS's idle threads would spin on the cores that the kernels need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)  # importing Numba makes many objects and no garbage
    gc.freeze()  # the objects that exist already, such as Airflow's, aren't garbage either


def configure_allocator(thread_memory_bytes: int) -> None:
    """Tune malloc for a thread's budget: keep a batch's arrays for reuse, and return larger ones at once."""
    if mallopt := getattr(_libc, "mallopt", None):
        retained_bytes = min(max(thread_memory_bytes // 32, 24 << 20), 96 << 20)
        mallopt(M_MMAP_THRESHOLD, retained_bytes // 3)
        mallopt(M_TRIM_THRESHOLD, retained_bytes)


def release_memory() -> None:
    """Return freed memory to the system. glibc keeps it in per-thread arenas, unusable by the next stage."""
    if malloc_trim := getattr(_libc, "malloc_trim", None):
        malloc_trim(0)
