"""The HTML report, checked with an HTML parser."""

import base64
import hashlib
import json
import random
import shlex
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

import nbayes
from nbayes.reports.html import axes, class_data, content
from nbayes.reports.html.render import render_report

MARKUP_LABEL = '<img src=x onerror="alert(1)">_&amp;'
WORDS_BY_LABEL = {"fruit": "apple pear plum", "tool": "saw drill file", MARKUP_LABEL: "odd rare strange"}


class ParsedReport(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements = []
        self.sources = {}
        self._text_fragments = []
        self._open_tag = None
        self.feed(html)
        self.classes = json.loads(self.sources.pop("data"))["classes"]
        self.text = " ".join("".join(self._text_fragments).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._open_tag = "data" if ("type", "application/json") in attributes else tag
        self._text_fragments.append("" if tag in ("wbr", "bdi") else " ")

    def handle_data(self, data):
        if self._open_tag in ("style", "script", "data"):
            self.sources[self._open_tag] = data
            self._open_tag = None
        else:
            self._text_fragments.append(data)

    def count_elements(self, tag, css_class):
        return sum(name == tag and attributes.get("class") == css_class for name, attributes in self.elements)


def write_training_file(directory, seed, shuffle_labels=False):
    rng = random.Random(seed)
    lines = []
    for row in range(300):
        label = rng.choice(list(WORDS_BY_LABEL))
        words = rng.choices(WORDS_BY_LABEL[label].split(), k=3)
        if shuffle_labels:
            label = rng.choice(list(WORDS_BY_LABEL))
        lines.append(f"{label}\t{' '.join(words)} {seed * 1000 + row}\n")
    directory.mkdir(exist_ok=True)
    (directory / f"{seed}.tsv").write_text("".join(lines))


@pytest.fixture
def model(tmp_path):
    write_training_file(tmp_path / "data", 1)
    nbayes.train(tmp_path / "data", tmp_path / "it's a model")
    return tmp_path / "it's a model"


def run_report(model, output):
    command = [sys.executable, "-m", "nbayes", "report", "--model", model, "--output", output]
    return subprocess.run(command, capture_output=True, text=True)


def test_report_command_writes_metrics_and_classes(model, tmp_path):
    assert run_report(model, tmp_path / "report.html").returncode == 0
    report = ParsedReport((tmp_path / "report.html").read_text("utf-8"))
    inspection = nbayes.inspect(model, terms=class_data.TERMS_PER_CLASS)
    assert "Version 1 is serving, and all is well" in report.text
    assert f"Accuracy {inspection['expected_accuracy']:.1%}" in report.text
    assert {label: rows for label, rows, _, _ in report.classes} == inspection["documents"]
    assert {label: terms for label, _, terms, _ in report.classes} == inspection["telling_terms"]


def test_report_escapes_labels_and_allows_only_its_inline_code(model):
    report = ParsedReport(render_report(model))
    assert MARKUP_LABEL in [label for label, *_ in report.classes]
    assert not {"src", "href", "style", "onerror"} & {
        name for _, attributes in report.elements for name in attributes
    }
    [policy] = [attributes["content"] for _, attributes in report.elements if "http-equiv" in attributes]
    assert policy.startswith("default-src 'none';")
    assert report.sources.keys() == {"style", "script"}
    for tag, source in report.sources.items():
        digest = base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
        assert f"{tag}-src 'sha256-{digest}';" in policy


def test_report_shows_refusal_reasons_and_override_command(model, tmp_path):
    write_training_file(tmp_path / "data", 2, shuffle_labels=True)
    with pytest.raises(nbayes.Refused):
        nbayes.train(tmp_path / "data", model)
    report = ParsedReport(render_report(model))
    assert "Version 1 is serving, but the newest version was refused." in report.text
    assert "2.tsv look scrambled" in report.text
    assert report.count_elements("rect", "column refused") == 1
    assert "Version 2 · not in use" in ParsedReport(render_report(model, 2)).text

    command = report.text.partition("To use it all the same: ")[2].partition(" Serving")[0]
    subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True)
    assert "Version 2 was promoted by hand" in ParsedReport(render_report(model)).text


def test_history_includes_pruned_versions(model, tmp_path):
    for seed in (2, 3, 4):
        write_training_file(tmp_path / "data", seed)
        nbayes.train(tmp_path / "data", model, keep_versions=2)
    nbayes.rollback(model)
    report = ParsedReport(render_report(model))
    assert len(nbayes.list_versions(model)) == 2
    assert (
        report.count_elements("rect", "column promoted"),
        report.count_elements("rect", "column rolled back"),
    ) == (4, 1)
    assert "The model was rolled back to version 3" in report.text
    assert "+300 from version 2" in report.text


def test_report_handles_refused_first_version_without_held_out_rows(tmp_path):
    (tmp_path / "few.tsv").write_text("a\tapple\nb\tsaw\n")  # neither hashes into the held-out fold
    with pytest.raises(nbayes.Refused):
        nbayes.train(tmp_path / "few.tsv", tmp_path / "model", method="multinomial", min_accuracy=0.5)
    report = ParsedReport(render_report(tmp_path / "model"))
    assert "No version is serving" in report.text
    assert "too few rows to hold any out" in report.text
    assert "Calibration" not in report.text


def test_report_size_is_bounded_for_many_classes_and_rejections(tmp_path):
    lines = (
        [f"class{n // 2}\tword{n}\n" for n in range(100_000)] + ["largest\tword\n"] * 9 + ["no tab\n"] * 300
    )
    (tmp_path / "many.tsv").write_text("".join(lines))
    nbayes.train(tmp_path / "many.tsv", tmp_path / "model", method="multinomial")
    html = render_report(tmp_path / "model")
    report = ParsedReport(html)
    assert (len(report.classes), report.classes[0][:2]) == (50_001, ["largest", 9])
    assert "The first 100 of 300" in report.text
    assert "many.tsv 100010 no tab" in report.text
    assert report.count_elements("td", "file") == content.MAX_REJECTIONS
    assert len(html) < 3_000_000
    (tmp_path / "model/versions/000001/rejected.jsonl").write_text("corrupt")
    assert "300 rows were rejected, but their list" in ParsedReport(render_report(tmp_path / "model")).text


def test_report_cache_is_invalidated_by_recreated_model(model, tmp_path):
    render_report(model)
    model.rename(tmp_path / "old")
    (tmp_path / "other.tsv").write_text("left\tone\nright\ttwo\n")
    nbayes.train(tmp_path / "other.tsv", model)
    assert "fruit" not in render_report(model)


@pytest.mark.parametrize("file", ["manifest.json", "statistics", "../../journal/000001.json"])
def test_report_command_names_corrupt_file_and_writes_nothing(model, tmp_path, file):
    (model / "versions/000001" / file).write_text("corrupt")
    result = run_report(model, tmp_path / "report.html")
    assert result.returncode == 1
    assert Path(file).name in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("axis", "labels"),
    [
        (axes.make_percent_axis([0, 1]), "0% 25% 50% 75% 100%"),
        (axes.make_percent_axis([1]), "98% 99% 100%"),
        (axes.make_percent_axis([0.748, 0.887]), "70% 75% 80% 85% 90% 95%"),
        (axes.make_count_axis([1]), "0 1"),
        (axes.make_count_axis([8_600_000]), "0 2.5M 5M 7.5M 10M"),
    ],
)
def test_axis_has_round_ticks_at_both_limits(axis, labels):
    assert [label for _, label in axis.ticks] == labels.split()
    assert (axis.to_x(axis.ticks[0][0]), axis.to_x(axis.ticks[-1][0])) == (0, 100)
