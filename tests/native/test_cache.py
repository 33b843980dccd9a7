import os
import subprocess
import sys

import pytest

from nbayes.native.cache import PORTABLE_ENVIRONMENT
from tests.support import run_without_privileges

KERNEL_SOURCE = """
from constants import STEP
from nbayes.native import inline, kernel

@inline
def add_step(number):
    return number + STEP

@kernel
def increment(number: int) -> int:
    return add_step(number)

print(increment(1))
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    """A script that calls a kernel, which Numba caches in its default directories."""
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    (tmp_path / "constants.py").write_text("STEP = 1")
    (tmp_path / "main.py").write_text(KERNEL_SOURCE)
    return tmp_path / "main.py"


def test_kernel_is_recompiled_when_imported_constant_changes(script, tmp_path):
    results = []
    for step in (1, 1, 20):
        (tmp_path / "constants.py").write_text(f"STEP = {step}")
        process = subprocess.run([sys.executable, "-B", script], capture_output=True, text=True)
        results.append((process.stdout, "Compiling" in process.stderr))
    assert results == [("2\n", True), ("2\n", False), ("21\n", True)]


def test_kernel_runs_without_writable_cache_directory(script, tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    os.chmod(tmp_path, 0o555)
    process = run_without_privileges([sys.executable, script])
    assert process.stdout == "2\n"
    assert "no writable cache directory" in process.stderr


def test_read_only_installation_falls_back_to_portable_kernel(script, tmp_path):
    subprocess.run([sys.executable, script], env=os.environ | PORTABLE_ENVIRONMENT, check=True)
    os.chmod(tmp_path / "__pycache__", 0o555)
    process = run_without_privileges([sys.executable, script])
    assert process.stdout == "2\n"
    assert process.stderr == ""
