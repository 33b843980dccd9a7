"""Ahead-of-time compilation of every kernel, so that later processes only load them from the cache."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from nbayes.errors import NBayesError
from nbayes.native.cache import PORTABLE_ENVIRONMENT
from nbayes.native.decorators import kernel_loaders


def compile_all_kernels() -> int:
    """Compile every kernel in the package, and return their number."""
    package_directory = Path(__file__).parents[1]
    for path in package_directory.rglob("*.py"):
        if b"\n@kernel\n" in path.read_bytes():
            import_module(".".join(path.relative_to(package_directory.parent).with_suffix("").parts))
    for load_kernel in kernel_loaders:
        load_kernel()
    return len(kernel_loaders)


def compile_for_installation() -> int:
    """Compile every kernel for this CPU and for the portable baseline, and return the number of kernels.

    The portable build, made concurrently in a subprocess, serves other machines that share the installation.
    """
    command = [
        sys.executable,
        "-P",
        "-c",
        "from nbayes.native import compile_all_kernels; compile_all_kernels()",
    ]
    with subprocess.Popen(
        command, env=os.environ | PORTABLE_ENVIRONMENT, stderr=subprocess.PIPE, text=True
    ) as process:
        kernel_count = compile_all_kernels()
        _, stderr = process.communicate()
    if process.returncode:
        raise NBayesError(f"Couldn't compile for other processors:\n{stderr}")
    return kernel_count
