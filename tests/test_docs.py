import os
import re
import shutil
import subprocess
import sys

import pytest

from scripts import settings_page
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPES = (ROOT / "docs/recipes.md").read_text("utf-8").split("\n## ")[1:]
WALKTHROUGHS = {"Tutorial": (ROOT / "docs/tutorial.md").read_text("utf-8")}
WALKTHROUGHS |= {recipe.partition("\n")[0]: recipe for recipe in RECIPES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_python_examples_run(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(encoding="utf-8"), re.DOTALL
    )
    process = subprocess.run(
        [sys.executable, "-c", "\n".join(blocks)], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "'prediction': 'billing'" in process.stdout


def test_settings_page_is_up_to_date():
    assert settings_page.SETTINGS_DOC.read_text("utf-8") == settings_page.render_settings_doc(), (
        "Run `make docs`."
    )


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    subprocess.run([sys.executable, ROOT / "examples/make_exports.py", directory], check=True)
    return directory


@pytest.mark.parametrize("title", WALKTHROUGHS)
def test_console_examples_print_documented_output(title, exports, tmp_path, request):
    directory = shutil.copytree(exports, tmp_path / "try")
    bucket = (
        request.getfixturevalue("s3").removeprefix("s3://")
        if "$BUCKET" in WALKTHROUGHS[title]
        else "no bucket"
    )
    environment = os.environ | {"BUCKET": bucket}
    environment["PATH"] = os.path.dirname(sys.executable) + os.pathsep + environment["PATH"]
    command_count = 0
    for language, block in re.findall(r"```(console|python|toml)\n(.*?)```", WALKTHROUGHS[title], re.DOTALL):
        if language != "console":
            (directory / block.partition("\n")[0].removeprefix("# ")).write_text(block)
            continue
        for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            actual = subprocess.check_output(
                ["bash", "-c", command], cwd=directory, env=environment, stderr=subprocess.STDOUT, text=True
            )
            actual = actual.replace(str(directory), "~/try").replace(bucket, "my-bucket")
            assert extract_words(actual) == extract_words(expected), command
            command_count += 1
    assert command_count


def extract_words(text):
    """Drop the numbers: times differ between runs, and tuned weights slightly between processors."""
    return re.sub(r"\d[\d.,e-]*|-{2,}", "", text).split()
