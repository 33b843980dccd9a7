import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import pytest

from tests.support import ROOT

SOURCES = sorted(ROOT.glob("nbayes/**/*.py"))
UV = ROOT / ".tools" / "bin" / "uv"


def test_imports_are_declared_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = sum(project["optional-dependencies"].values(), project["dependencies"])
    declared = {re.split(r"[^\w-]", requirement)[0] for requirement in requirements}
    imported = set()
    for node in (node for source in SOURCES for node in ast.walk(ast.parse(source.read_text()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = (
                [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            )
            imported.update(name.partition(".")[0] for name in names)
    # Only scikit-learn itself calls the method that imports it.
    installed = packages_distributions()
    for module in imported - sys.stdlib_module_names - {"nbayes", "sklearn"}:
        providers = installed.get(module, [module])
        assert declared & {name.lower().replace("_", "-") for name in providers}, module


def test_messages_and_docs_never_install_nbayes_by_name():
    for file in [*SOURCES, ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        assert not re.search(r"""[Ii]nstall [`'"]?nbayes\[|pip install ['"]?nbayes""", file.read_text()), file


@pytest.mark.skipif(not UV.exists(), reason="`make setup` installs the uv that builds the wheel")
def test_wheel_contains_dag_file_and_plugin(tmp_path):
    command = [UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        for name in ("dags/nbayes_dags.py", "plugins/nbayes_page.py"):
            assert archive.read(f"nbayes/airflow/{name}") == (ROOT / name).read_bytes()
