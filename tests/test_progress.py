import logging
import time

from nbayes.runtime import progress


def test_progress_is_logged_without_terminal(monkeypatch, caplog):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0.01)
    caplog.set_level(logging.INFO, "nbayes")
    with progress.show_bar("Counting", 4000):
        time.sleep(0.02)
        progress.advance(1000)
    assert "Counting:  25%" in caplog.text
