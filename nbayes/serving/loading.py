"""`nbayes.load`, which returns a fixed or a reloading model."""

from typing import cast

from nbayes.errors import SettingError
from nbayes.registry.model_registry import ModelRegistry
from nbayes.serving.model import Model
from nbayes.serving.reloading import ReloadingModel
from nbayes.storage import Path


def load(model: Path, *, version: int | None = None, follow: bool = False) -> Model:
    """Return `version` of the directory `model`, by default the current one, loaded into memory.

    With `follow`, the result tracks promotions and rollbacks. Otherwise it never reads the directory again.
    """
    if not follow:
        return Model(ModelRegistry(model).get_version(version))
    if version is not None:
        raise SettingError(f"version={version} can't be combined with follow=True. Give version or follow.")
    return cast(Model, ReloadingModel(ModelRegistry(model)))
