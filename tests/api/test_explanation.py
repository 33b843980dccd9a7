"""The report's interactive prediction, `nbayes explain` and `predict` agree, and describe each note."""

import html
import json
import re

import pytest
from click.testing import CliRunner

import nbayes
from nbayes.cli.app import cli
from nbayes.config.settings import parse_settings
from nbayes.registry.model_registry import ModelRegistry
from tests.support import generate_documents, predict_rows, write_csv, write_tsv

NO_EVIDENCE = "knows none of these terms"


def submit_form(model, cells, **settings):
    """Return the result of the report's interactive prediction as plain text."""
    from nbayes.airflow.plugin.interactive_prediction import render_interactive_prediction

    markup = render_interactive_prediction(
        ModelRegistry(model).get_version(), json.dumps(cells).encode(), parse_settings(settings)
    )
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def run_explain(model, *arguments):
    result = CliRunner().invoke(
        cli.commands["explain"], ["--model", str(model), *arguments], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


@pytest.fixture(scope="module")
def hierarchy_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("paths")
    texts = {"sport/tennis": "ball racket", "sport/golf": "ball club", "art/music": "song note"}
    rows = [(label, f"{text} u{index}") for label, text in texts.items() for index in range(20)]
    nbayes.train(write_tsv(directory / "a.tsv", rows), directory / "model", method="multinomial")
    return directory / "model"


@pytest.fixture(scope="module")
def table_model(tmp_path_factory):
    """A model of two text columns, of which `remark` is mostly blank."""
    directory = tmp_path_factory.mktemp("table")
    rows = [
        {
            "body": f"{text} {'perl' * (label == 'c1')}",
            "remark": "perl script" * (index % 3 == 0 and label == "c1"),
            "label": label,
        }
        for index, (label, text) in enumerate(generate_documents(0, 300))
    ]
    nbayes.train(write_csv(directory / "a.csv", rows), directory / "model", text=["body", "remark"], shards=2)
    return directory / "model"


def test_mostly_blank_column_is_scored_as_predict_scores_it(table_model):
    model = nbayes.load(table_model)
    assert model.takes_text
    for remark in ("", "perl"):
        [expected] = model.predict([{"body": "w1 w2", "remark": remark}], explain=True)
        form_result = submit_form(table_model, ["w1 w2", remark])
        assert form_result.startswith(f"Prediction {expected['prediction']} {expected['probability']:.1%}")
        assert json.loads(run_explain(table_model, "body=w1 w2", f"remark={remark}", "--json")) == [expected]
    assert json.loads(run_explain(table_model, "x=w1", "--json")) == model.predict(["x=w1"], explain=True)


def test_reasons_name_their_text_column(table_model, tmp_path):
    row = {"body": "perl", "remark": "perl"}
    [result] = nbayes.load(table_model).predict([row], explain=True)
    assert {reason["term"] for reason in result["reasons"][:-2]} == {"body: perl", "remark: perl"}
    [from_file] = predict_rows(write_csv(tmp_path / "new.csv", [row]), table_model, explain=True)
    assert from_file["reasons"] == result["reasons"]


def test_withheld_prediction_names_best_guess(hierarchy_model):
    form_result = submit_form(hierarchy_model, ["ball"], min_probability=0.9)
    output = run_explain(hierarchy_model, "ball", "--min-probability", "0.9")
    assert "No prediction. Best guesses sport/golf 48.8% sport/tennis 48.8%" in form_result
    assert "Why sport/golf rather than sport/tennis" in form_result
    assert "Prediction withheld Best guess sport/golf (48.8%)" in output
    for text in (form_result, output):
        assert "below the minimum probability of 90%" in text
        assert NO_EVIDENCE not in text


def test_branch_prediction_shows_branch_probability(hierarchy_model):
    form_result = submit_form(hierarchy_model, ["ball"], min_probability=0.9, levels="/")
    output = run_explain(hierarchy_model, "ball", "--min-probability", "0.9", "--levels", "/")
    assert "Prediction: sport (97.7%). Best guesses sport/golf 48.8%" in form_result
    assert "Prediction sport (97.7%) Best guess sport/golf (48.8%)" in output
    for text in (form_result, output):
        assert "The answer is a branch" in text
        assert NO_EVIDENCE not in text


def test_interactive_prediction_ignores_levels_that_the_version_lacks(hierarchy_model):
    assert submit_form(hierarchy_model, ["song"], levels=">") == submit_form(hierarchy_model, ["song"])


@pytest.mark.parametrize("min_probability", [0, 0.9])
def test_unknown_terms_are_explained(hierarchy_model, min_probability):
    form_result = submit_form(hierarchy_model, ["zzzz"], min_probability=min_probability)
    assert NO_EVIDENCE in form_result
    assert ("withheld" in form_result) == bool(min_probability)


def test_unreachable_target_precision_is_explained(tmp_path):
    model = tmp_path / "model"
    data = write_tsv(tmp_path / "a.tsv", generate_documents(0, 100))
    nbayes.train(data, model, method="multinomial", target_precision=0.999, gate=False)
    [result] = nbayes.load(model).predict(["w1 w2"])
    for text in (submit_form(model, ["w1 w2"]), run_explain(model, "w1 w2")):
        assert "can't reach its target precision" in text
        assert result["best_guess"] in text
        assert "None" not in text


def test_rejected_row_is_explained(tmp_path):
    model = tmp_path / "model"
    rows = [{"size": index % 2 * 10 + index / 100, "label": "ab"[index % 2]} for index in range(40)]
    nbayes.train(write_csv(tmp_path / "a.csv", rows), model, method="gaussian")
    for text in (submit_form(model, ["large"]), run_explain(model, "size=large")):
        assert "This row was rejected: 'large' in 'size' is not a number" in text
