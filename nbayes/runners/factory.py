"""Creating the runner that the settings name."""

from nbayes.config.settings import Settings
from nbayes.runners.base import Runner


def create_runner(settings: Settings, work_directory: str) -> Runner:
    """Return the runner named by `settings.runner`, for the run that owns `work_directory`."""
    if settings.runner == "hadoop":
        from nbayes.runners.hadoop.runner import HadoopRunner

        return HadoopRunner(settings, work_directory)
    from nbayes.runners.local import LocalRunner

    return LocalRunner(settings, work_directory)
