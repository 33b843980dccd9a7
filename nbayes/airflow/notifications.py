"""Reporting a failure, a refusal or drift: through a pipeline config's notifier, and in the task log."""

import copy
import textwrap
from pkgutil import resolve_name
from typing import Any, Literal

from airflow.sdk import BaseNotifier

from nbayes.config.pipeline_config import PipelineConfig
from nbayes.errors import Refused, SettingError
from nbayes.messages import get_logger

log = get_logger(__name__)


def create_notifier(config: PipelineConfig) -> BaseNotifier | None:
    """Return a new notifier or None. It is never reused, as sending renders its templates in place."""
    if config.notifier is None:
        return None
    try:
        notifier_class = resolve_name(config.notifier)
        if not (isinstance(notifier_class, type) and issubclass(notifier_class, BaseNotifier)):
            raise TypeError("it is not one of Airflow's notifiers")
        return notifier_class(**copy.deepcopy(config.notifier_options))
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise SettingError(f"{config.name}: notifier: can't create {config.notifier}: {error}") from None


def notify(
    config: PipelineConfig, context: Any, event: Literal["failure", "refusal", "drift"], message: str
) -> None:
    """Call the notifier, whose templates can use `nbayes.event`, `nbayes.classifier` and `nbayes.message`."""
    try:
        if notifier := create_notifier(config):
            notifier({**context, "nbayes": {"event": event, "classifier": config.name, "message": message}})
    except Exception:  # A failed notification must not fail a successful run.
        log.exception("The notifier failed.")


def notify_failure(config: PipelineConfig, context: Any) -> None:
    error = context.get("exception")
    is_refusal = isinstance(getattr(error, "__context__", None), Refused)
    notify(config, context, "refusal" if is_refusal else "failure", str(error or "A task was killed."))


def log_failure_cause(context: Any) -> None:
    """End a failed task's log with its cause, which Airflow's traceback has pushed off the screen."""
    if error := context.get("exception"):
        log.info("::endgroup::")  # Airflow puts what a callback logs into a collapsed group.
        # Airflow's log viewer doesn't wrap lines.
        wrapper = textwrap.TextWrapper(80, break_long_words=False, break_on_hyphens=False)
        log.error("%s", "\n".join(map(wrapper.fill, str(error).splitlines())))
