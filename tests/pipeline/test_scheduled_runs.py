import logging

import pytest

import nbayes
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.config.settings import Settings, parse_settings
from nbayes.errors import SettingError
from nbayes.pipeline.context import RunContext, open_prediction_context
from nbayes.pipeline.prediction.plan import plan_prediction
from nbayes.pipeline.prediction.run import predict
from nbayes.pipeline.prediction.score import run_scoring_pass
from nbayes.pipeline.run import run_pipeline
from tests.support import (
    drop_columns,
    export_counts,
    generate_documents,
    generate_tickets,
    predict_rows,
    read_jsonl,
    run_cli,
    run_config,
    run_training_task,
    shuffle_labels,
    write_csv,
    write_tsv,
)


def get_current_version(model):
    return nbayes.inspect(model, terms=0)["version"]


def generate_export(day, row_count=150):
    """A column appears on day 4 and one vanishes on 8. A class appears on 12, and one is renamed on 14."""
    rows = generate_tickets(day, row_count)
    if day >= 12:
        rows += generate_tickets(50 + day, 20, classes=1, first_class=5)
    if day >= 4:
        rows = [row | {"plan": "xy"[len(row["body"]) % 2]} for row in rows]
    if day >= 14:
        rows = [row | {"label": "money"} if row["label"] == "c1" else row for row in rows]
    return drop_columns(rows, "channel") if day >= 8 else rows


@pytest.mark.parametrize("method", ["bernoulli", "auto"])
def test_month_of_incremental_training_matches_fresh_training(tmp_path, method):
    data = tmp_path / "data"
    model = tmp_path / "m"
    test_path = write_csv(tmp_path / "test.csv", generate_export(40))
    settings = {"method": method, "latest_by": "id"}
    change_days = {}

    def get_export_path(day):
        return data / f"2030-01-{day + 1:02}.csv"

    for day in range(30):
        write_csv(get_export_path(day), rows := generate_export(day))
        get_export_path(day - 10).unlink(missing_ok=True)
        if day % 7 == 6:
            write_csv(get_export_path(day - 3), generate_export(day - 3, 120))
        if day == 5:  # the labels of one file were wrong, and then are corrected
            write_csv(get_export_path(day), [row | {"label": "c0"} for row in rows[:9]] + rows[9:])
        if day == 6:
            write_csv(
                data / "2030-01-07-fixes.csv", drop_columns(generate_export(5)[:9], "body", "channel", "plan")
            )
        if day == 7:
            get_export_path(5).touch()
        if day == 15:
            settings["rename"] = {"c1": "money"}
        if day == 17:
            serving = get_current_version(model)
            labels = shuffle_labels([(row["label"], "") for row in rows])
            write_csv(
                get_export_path(day),
                [row | {"label": new} for row, (new, _) in zip(rows, labels, strict=True)],
            )
            with pytest.raises(nbayes.Refused, match=r"01-18\.csv look scrambled[\s\S]*nbayes promote"):
                nbayes.train(data, model, **settings)
            assert get_current_version(model) == serving
            write_csv(get_export_path(day), rows)
        if day == 16:
            settings["features"] = ["body", "plan"]
        if day == 21:
            backfill = RunContext("train", data / "*-1?.csv", model, parse_settings(settings), "an old run")
            run_training_task(backfill, "build_dictionary")
        if day == 25:
            pinned_version = nbayes.rollback(model)
            with pytest.raises(nbayes.Refused, match="rolled back"):
                nbayes.train(data, model, **settings)
            assert get_current_version(model) == pinned_version
            nbayes.promote(model)
        result = nbayes.train(data, model, **settings)
        assert result["status"] == ("unchanged" if day == 25 else "promoted")
        if day == 21:
            assert run_training_task(backfill, "gate").result.status == "superseded"
            backfill.close()
        if day == 28:
            assert nbayes.purge(model)["versions"]
        summary = nbayes.inspect(model, terms=0)
        assert summary["version"] == result["version"]
        assert (summary["live_accuracy"] is None) == (day in (0, 16))
        change_days |= {change.split(".")[0]: day for change in summary["changes"]}
        if day % 4 == 3:
            fresh = tmp_path / f"fresh{day}"
            features = settings.get("features", ["body", "channel"])
            nbayes.train(data, fresh, **settings | {"features": features})
            assert export_counts(model) == export_counts(fresh)
            assert predict_rows(test_path, model, top=3) == predict_rows(test_path, fresh, top=3)
    assert change_days == {
        "New columns, which are left out: 'plan'": 4,
        "Columns that some files lack, and that have missing values there: 'channel'": 8,
        "New classes: 'c5'": 12,
        "New classes: 'money'": 14,
        "The class 'c1' was probably renamed 'money'": 14,
    }
    assert len(list((model / "counts").glob("*.json"))) == 3 * 11
    assert not list((model / "work").iterdir())


def test_retraining_reads_only_new_files_and_reuses_unchanged_version(tmp_path, caplog):
    caplog.set_level(logging.INFO, "nbayes")
    for day in range(3):
        write_tsv(tmp_path / "data" / f"{day}.tsv", generate_documents(day, 200))
        nbayes.train(tmp_path / "data", tmp_path / "data" / "model", method="multinomial")
    assert "Counting 1 of 3 files." in caplog.text
    assert (
        nbayes.train(tmp_path / "data", tmp_path / "data" / "model", method="multinomial")["status"]
        == "unchanged"
    )
    assert "Nothing has changed" in caplog.text
    assert len(nbayes.list_versions(tmp_path / "data" / "model")) == 3


def test_rollback_persists_when_data_is_unchanged(tmp_path):
    for day in range(3):
        write_tsv(tmp_path / "data" / f"{day}.tsv", generate_documents(day, 200))
        nbayes.train(tmp_path / "data", tmp_path / "m", method="multinomial")
    assert [nbayes.rollback(tmp_path / "m"), nbayes.rollback(tmp_path / "m")] == [2, 1]
    assert nbayes.train(tmp_path / "data", tmp_path / "m", method="multinomial")["current"] == 1
    assert "no earlier version" in run_cli("rollback", "--model", tmp_path / "m").stderr
    assert [nbayes.promote(tmp_path / "m"), nbayes.promote(tmp_path / "m", 2)] == [3, 2]
    assert nbayes.train(tmp_path / "data", tmp_path / "m", method="multinomial")["current"] == 2


def test_prediction_pins_its_version_through_promotions_and_pruning(tmp_path):
    data = write_tsv(tmp_path / "data" / "0.tsv", generate_documents(0, 200))
    model = tmp_path / "m"
    nbayes.train(data, model, method="multinomial", shards=2)
    expected = predict_rows(data, model)
    output = str(tmp_path / "out.jsonl")
    context = open_prediction_context(data, model, output, Settings(), "the run")
    plan = plan_prediction(context, output, join_shards=False)
    run_scoring_pass(context, plan, 0)
    for day in range(1, 5):
        write_tsv(tmp_path / "data" / f"{day}.tsv", generate_documents(day, 200))
        nbayes.train(tmp_path / "data", model, method="multinomial", keep_versions=2)
    assert [version["version"] for version in nbayes.list_versions(model)] == [1, 4, 5]
    assert predict(context, plan)[0].version == 1
    assert read_jsonl(tmp_path / "out.jsonl") == expected


@pytest.fixture
def config_path(tmp_path):
    write_tsv(tmp_path / "labelled" / "0.tsv", generate_documents(0, 2000))
    (tmp_path / "new").mkdir()
    keys = {"data": "labelled", "model": "m", "predict": "new", "output": "out", "method": "multinomial"}
    (tmp_path / "mail.toml").write_text("".join(f'{key} = "{value}"\n' for key, value in keys.items()))
    return tmp_path / "mail.toml"


def read_outputs(directory):
    return [read_jsonl(path) for path in sorted((directory / "out").glob("*.jsonl"))]


def test_run_scores_each_file_once_even_after_refusal(tmp_path, config_path):
    assert run_cli("run", config_path).returncode == 0
    write_tsv(tmp_path / "new" / "a.tsv", generate_documents(1, 3))
    run_config(config_path)
    run_config(config_path, "predict")
    write_tsv(tmp_path / "new" / "b.tsv", generate_documents(2, 5))
    write_tsv(tmp_path / "labelled" / "1.tsv", shuffle_labels(generate_documents(3, 400)))
    refused = run_cli("run", config_path)
    assert refused.returncode == 3
    assert "was refused" in refused.stderr
    write_tsv(tmp_path / "new" / "a.tsv", generate_documents(1, 4))
    run_config(config_path, "predict")
    assert [len(rows) for rows in read_outputs(tmp_path)] == [3, 5, 4]
    assert {row["model_version"] for rows in read_outputs(tmp_path) for row in rows} == {"1"}


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ('shards = "two"', "shards"),
        ("alfa = 1", "'alfa'"),
        ('timezone = "Mars"', "timezone"),
        ("top =", "line 6"),
    ],
)
def test_config_error_names_its_key(config_path, line, expected_message):
    config_path.write_text(f"{config_path.read_text()}{line}\n")
    with pytest.raises(SettingError, match=f"mail.toml: .*{expected_message}"):
        PipelineConfig.read(config_path)


def test_single_file_output_gets_every_row_on_each_run(tmp_path, config_path):
    config_path.write_text(config_path.read_text().replace('"out"', '"all.jsonl"'))
    for day in range(2):
        write_tsv(tmp_path / "new" / f"{day}.tsv", generate_documents(day, 3))
        run_config(config_path)
    assert len(read_jsonl(tmp_path / "all.jsonl")) == 6


def test_run_returns_refusal_and_predictions_without_raising(tmp_path, config_path):
    run_config(config_path)
    write_tsv(tmp_path / "new" / "a.tsv", generate_documents(1, 3))
    write_tsv(tmp_path / "labelled" / "1.tsv", shuffle_labels(generate_documents(3, 400)))
    run = run_pipeline(PipelineConfig.read(config_path))
    assert (run.result.status, run.result.version, run.result.current) == ("refused", 2, 1)
    assert (run.result.predictions.version, run.result.predictions.rows) == (1, 3)
    with pytest.raises(nbayes.Refused) as refusal:
        run.raise_error()
    assert run.result.errors == [str(refusal.value)]
