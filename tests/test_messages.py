"""Messages name a setting in the syntax of the interface that is in use."""

import pytest

import nbayes
from nbayes.messages import format_setting
from tests.support import run_cli, write_config


@pytest.mark.parametrize(
    ("name", "value", "expected_option", "expected_key"),
    [
        ("max_rejected", None, "--max-rejected", "`max_rejected`"),
        ("private", False, "--no-private", "`private = false`"),
        ("format", "positional", "--format positional", '`format = "positional"`'),
        ("ignore", "a b", "--ignore 'a b'", '`ignore = "a b"`'),
    ],
)
def test_format_setting_follows_the_interface(monkeypatch, name, value, expected_option, expected_key):
    assert format_setting(name, value) == expected_key
    monkeypatch.setattr("nbayes.messages.uses_option_syntax", True)
    assert format_setting(name, value) == expected_option


def test_messages_use_setting_syntax_of_each_interface(tmp_path, caplog):
    data = tmp_path / "rows.csv"
    data.write_text(
        "team,body,when\n" + "".join(f"{n % 2},word {n % 2},2030-01-{n + 1:02}\n" for n in range(28))
    )
    assert "with --label." in run_cli("train", data, "--model", tmp_path / "m").stderr
    assert "--top: Expected" in run_cli("predict", data, "--model", tmp_path / "m", "--top", "0").stderr
    assert "with `label`." in run_cli("run", write_config(tmp_path, data="rows.csv")).stderr
    with pytest.raises(nbayes.NBayesError, match="with `label`"):
        nbayes.train(data, tmp_path / "m")
    nbayes.train(data, tmp_path / "m", label="team")
    assert "`text`, `categorical` or `numeric` keeps one" in caplog.text


@pytest.mark.parametrize("schedule", ["every night", "61 2 * * *", "0 2 31 2 *"])
def test_invalid_schedule_is_rejected_when_config_is_read(tmp_path, schedule):
    process = run_cli("ui", write_config(tmp_path, schedule=schedule), "--home", tmp_path / "home")
    assert process.returncode == 1
    assert "schedule: expected a cron expression" in process.stderr
