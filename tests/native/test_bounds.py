"""Kernels under NUMBA_BOUNDSCHECK, which needs a separate process and a separate compilation."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

CACHE_DIRECTORY = ROOT / ".pytest_cache" / "bounds_checked_kernels"
FAST_TESTS = ["tests/features/test_tokenizer.py", "tests/counts", "tests/native/kernel_workload.py"]
SLOW_TESTS = [
    "tests/features/test_feature_types.py",
    "tests/model/test_term_index.py",
    "tests/model/test_ranking.py",
    "tests/output/test_formats.py",
    "tests/model/test_random_corpora.py",
    "tests/pipeline/test_extremes.py",
]


def run_python_with_bounds_checks(*arguments):
    environment = os.environ | {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_OPT": "0",  # Compilation takes most of the time, and the checks need no optimization.
        "NUMBA_CACHE_DIR": str(CACHE_DIRECTORY),
    }
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=900)


def assert_tests_pass_with_bounds_checks(paths):
    process = run_python_with_bounds_checks("-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *paths)
    assert process.returncode == 0, process.stdout[-5000:]


def find_uncompiled_kernels():
    """Return the kernels that are not in the cache. A kernel is compiled on its first call."""
    return [
        f"{path.relative_to(ROOT)}: {name}"
        for path in (ROOT / "nbayes").rglob("*.py")
        for name in re.findall(r"^@kernel\ndef (\w+)", path.read_text("utf-8"), re.MULTILINE)
        if not any(CACHE_DIRECTORY.glob(f"{path.parent.name}_*/{path.stem}.{name}-*.nbi"))
    ]


def test_every_kernel_stays_in_bounds():
    assert_tests_pass_with_bounds_checks(FAST_TESTS)
    assert find_uncompiled_kernels() == [], "Extend kernel_workload.py to call these kernels."


@pytest.mark.slow
def test_kernels_stay_in_bounds_on_random_and_extreme_inputs():
    assert_tests_pass_with_bounds_checks(SLOW_TESTS)


def test_bounds_check_detects_vector_store_past_the_end():
    call = "_pack_strings(np.zeros(16, np.uint8), np.array([0]), np.array([9]), np.zeros(12, np.uint8))"
    code = f"import numpy as np; from nbayes.native.strings import _pack_strings; {call}"
    assert "IndexError" in run_python_with_bounds_checks("-c", code).stderr
