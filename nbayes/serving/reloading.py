"""An in-memory model that reloads on its registry's promotions and rollbacks."""

import os
import threading
import time
import weakref
from typing import Any

from nbayes.errors import NBayesError, format_error
from nbayes.messages import get_logger
from nbayes.registry.model_registry import ModelRegistry
from nbayes.serving.model import Model

log = get_logger(__name__)

POLL_INTERVAL_SECONDS = 1.0


class ReloadingModel:
    """A proxy for the `Model` of a registry's current version.

    A background thread polls the promotion log and loads new versions, so that no call blocks on loading.
    """

    def __init__(self, registry: ModelRegistry, model: Model | None = None) -> None:
        self._registry = registry
        self._model = model or Model(registry.get_version())
        self._polling_pid: int | None = None  # A forked process doesn't inherit the polling thread.
        self._last_error = ""
        self.current()

    def __reduce__(self) -> tuple[Any, ...]:
        return ReloadingModel, (self._registry, self._model)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.current(), name)

    def current(self) -> Model:
        """Return the current version's `Model`, which later reloads don't modify."""
        if self._polling_pid != os.getpid():
            self._lock = threading.Lock()
            self._polling_pid = os.getpid()
            threading.Thread(
                target=_poll_registry, args=[weakref.ref(self)], name="nbayes-follow", daemon=True
            ).start()
        return self._model

    def refresh(self) -> None:
        """Reload now if the current version has changed. If the registry is unreadable, keep the model."""
        with self._lock:
            try:
                version = self._registry.get_version()
                if not self._model.is_loaded_from(version):
                    self._model = Model(version)
                self._last_error = ""
            except (NBayesError, OSError) as error:
                if self._last_error != (message := format_error(error)):
                    log.warning("%s Version %d goes on serving.", message, self._model.version)
                self._last_error = message


def _poll_registry(reference: "weakref.ref[ReloadingModel]") -> None:
    """Refresh the referenced model until it is garbage-collected."""
    while True:
        time.sleep(POLL_INTERVAL_SECONDS)
        if (model := reference()) is None:
            return
        model.refresh()
        del model  # Hold no strong reference while sleeping.
