"""`nbayes pack`: an archive of this Python, nbayes, its dependencies and its kernels, to ship to nodes."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from isal import igzip

import nbayes
from nbayes import storage
from nbayes.errors import ClusterError, SettingError
from nbayes.native.cache import PORTABLE_ENVIRONMENT, PORTABLE_SUFFIX
from nbayes.output.destination import Destination
from nbayes.runners.hadoop import task
from nbayes.runners.hadoop.staging import ARCHIVE_EXTENSIONS

_LAUNCHER_TEMPLATE = """#!/bin/sh
glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null)
[ -z "$glibc" ] || [ "$(echo "$glibc" | cut -d. -f2)" -ge {glibc_minor} ] || exit {exit_code}
root=$(cd "$(dirname "$0")" && pwd -P)
export PYTHONHOME="$root" PYTHONPATH="$root/packages" {portable_variables}
export LD_LIBRARY_PATH="$root/shared${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
unset NUMBA_CACHE_DIR PYTHONPYCACHEPREFIX PYTHONDONTWRITEBYTECODE
exec "$root/bin/python" -s -P "$@"
"""
# A directory on PYTHONPATH doesn't have its .pth files read, and mrjob needs one of setuptools'.
_SITECUSTOMIZE = "import os, site\nsite.addsitedir(os.path.dirname(__file__))\n"
# Caches the bytecode and the kernels that tasks load, and verifies that the copy works.
_WARM_UP_SCRIPT = """
import importlib, pkgutil, nbayes, nbayes.native
for package in ("jobs", "model", "output", "readers", "scoring", "storage"):
    for module in pkgutil.walk_packages([f"{nbayes.__path__[0]}/{package}"], f"nbayes.{package}."):
        importlib.import_module(module.name)
nbayes.native.compile_all_kernels()
"""
_UNUSED_STDLIB = ("__pycache__", "site-packages", "config-*", "test", "ensurepip", "idlelib", "*tkinter*")
_UNUSED_DIRECTORIES = {"..", "__pycache__", "tests", "include"}
_GLIBC_LIBRARY_PATTERN = re.compile(r"lib(c|m|dl|rt|util|pthread|resolv)\.so")


def create_archive(output: str) -> str:
    """Write the archive to `output`, and return the oldest glibc version on which it runs."""
    if not output.endswith(ARCHIVE_EXTENSIONS):
        raise SettingError(f"{output}: the archive's name must end in .tar.gz, by which YARN unpacks it.")
    if sys.platform != "linux":
        raise SettingError("The archive holds this machine's Python, so make it on Linux, as the nodes have.")
    destination = Destination.for_file(output)
    with tempfile.TemporaryDirectory(prefix="nbayes-") as directory:
        root = Path(directory)
        _copy_python(root)
        _copy_packages(root / "packages")
        glibc_minor = _find_required_glibc_minor(root)
        launcher = _LAUNCHER_TEMPLATE.format(
            glibc_minor=glibc_minor,
            exit_code=task.EXIT_OLD_GLIBC,
            portable_variables=" ".join(map("=".join, PORTABLE_ENVIRONMENT.items())),
        )
        (root / "python").write_text(launcher)
        (root / "python").chmod(0o755)
        result = subprocess.run([root / "python", "-c", _WARM_UP_SCRIPT], capture_output=True, text=True)
        if result.returncode:
            raise ClusterError(f"The copy of {sys.executable} doesn't work:\n{result.stderr}")
        with (
            destination.open(storage.EVERYONE) as file,
            igzip.open(file, "wb") as compressed,
            tarfile.open(fileobj=compressed, mode="w|") as archive,
        ):
            for entry in sorted(root.iterdir()):
                archive.add(entry, entry.name, filter=_make_world_readable)
    return f"2.{glibc_minor}"


def _find_required_glibc_minor(root: Path) -> int:
    """Return the N of the newest glibc 2.N whose symbols a binary under `root` requires."""
    binaries = [root / "bin/python", *(path for path in root.rglob("*.so*") if path.is_file())]
    minor_versions = {
        int(minor) for path in binaries for minor in re.findall(rb"\0GLIBC_2\.(\d+)", path.read_bytes())
    }
    return max(minor_versions | {task.MIN_GLIBC_VERSION[1]})


def _copy_python(root: Path) -> None:
    stdlib = Path(sysconfig.get_path("stdlib"))
    stdlib_copy = root / sys.platlibdir / stdlib.name
    shutil.copytree(
        stdlib, stdlib_copy, ignore=shutil.ignore_patterns(*_UNUSED_STDLIB), ignore_dangling_symlinks=True
    )
    python = os.path.realpath(sys.executable)
    _copy_file(Path(python), root / "bin/python")
    modules = [stdlib / module.relative_to(stdlib_copy) for module in stdlib_copy.rglob("*.so")]
    ldd_output = subprocess.run(["ldd", python, *modules], capture_output=True, text=True).stdout
    for name, path in set(re.findall(r"^\s*(\S+) => (/.*) \(0x", ldd_output, re.MULTILINE)):
        if not _GLIBC_LIBRARY_PATTERN.match(name):  # glibc must be the node's, to match its dynamic loader.
            _copy_file(Path(path), root / "shared" / os.path.basename(name))


def _copy_packages(directory: Path) -> None:
    shutil.copytree(
        nbayes.__path__[0], directory / "nbayes", ignore=shutil.ignore_patterns("__pycache__", "airflow")
    )
    for kernel in Path(nbayes.__path__[0]).rglob(
        f"*{PORTABLE_SUFFIX}.*"
    ):  # if `nbayes compile` has made them
        _copy_file(kernel, directory / "nbayes" / kernel.relative_to(nbayes.__path__[0]))
    for distribution in _iter_dependencies("nbayes", set()):
        for file in distribution.files or ():
            if _UNUSED_DIRECTORIES.isdisjoint(file.parts) and os.path.isfile(source := str(file.locate())):
                _copy_file(Path(source), directory / file)
    (directory / "sitecustomize.py").write_text(_SITECUSTOMIZE)


def _iter_dependencies(name: str, seen: set[str]) -> Iterator[metadata.Distribution]:
    """Yield the installed transitive dependencies of the package `name`, with no extra except s3."""
    for requirement in metadata.requires(name) or ():
        dependency = re.split(r"[^\w.-]", requirement)[0].lower()
        if dependency not in seen and not re.search(r"\bextra\s*==(?!\s*.s3\b)", requirement):
            seen.add(dependency)
            with suppress(metadata.PackageNotFoundError):
                yield metadata.distribution(dependency)
                yield from _iter_dependencies(dependency, seen)


def _copy_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target)


def _make_world_readable(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Make an entry readable by all, since YARN may unpack as one user and run as another."""
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry
