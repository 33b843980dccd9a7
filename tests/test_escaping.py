"""Control characters in file names, labels and cells never reach the terminal."""

import logging
import sys

import pytest
from click.testing import CliRunner

import nbayes
from nbayes.cli import app
from nbayes.errors import DataError, InputFileError, format_error
from nbayes.messages import escape_control_characters, escape_message, get_logger
from nbayes.runtime import progress

RAW = "a\x1b]0;title\x07\r\x9b2J"
ESCAPED = r"a\x1b]0;title\x07\r\x9b2J"


def test_escaping_is_idempotent_and_keeps_printable_text():
    assert escape_control_characters(f"{RAW}\n预测 é") == rf"{ESCAPED}\n预测 é"
    assert escape_control_characters(ESCAPED) == ESCAPED
    assert escape_message(f"{RAW}\n\tnext") == f"{ESCAPED}\n\tnext"


def test_errors_escape_file_names_and_keep_line_breaks():
    assert str(DataError(f"{RAW}\nnext")) == f"{ESCAPED}\nnext"
    assert str(InputFileError(f"{RAW}\n", f"{RAW}\nnext")) == f"{ESCAPED}\\n: {ESCAPED}\nnext"
    assert format_error(PermissionError(13, "Denied", f"{RAW}\n")) == f"{ESCAPED}\\n: Denied."


def test_training_error_escapes_file_name(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / f"{RAW}.tsv").symlink_to(tmp_path / "missing")
    with pytest.raises(DataError) as raised:
        nbayes.train(tmp_path / "data", tmp_path / "model")
    assert f"{ESCAPED}.tsv" in str(raised.value)


def test_log_messages_are_escaped(caplog):
    with caplog.at_level(logging.WARNING):
        get_logger("test_escaping").warning("Skipping %s.\nRename it.", RAW)
    assert caplog.messages == [f"Skipping {ESCAPED}.\nRename it."]


def test_usage_errors_are_escaped(monkeypatch):
    monkeypatch.setattr("nbayes.messages.uses_option_syntax", False)  # restores process-wide state
    monkeypatch.setattr(logging.getLogger("nbayes"), "setLevel", lambda _: None)
    result = CliRunner().invoke(app.cli, ["run", "first.toml", RAW], color=True)
    assert result.exit_code == 2
    assert ESCAPED in result.output


def test_progress_title_is_escaped(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(progress.log, "info", lambda _, line: print(line, file=sys.stderr))
    with progress.show_bar(RAW):
        progress.advance(1)
    assert capsys.readouterr().err.startswith(ESCAPED)
