"""How the Hadoop runner sizes its tasks, which needs no cluster."""

import pytest

from nbayes.config.settings import Settings
from nbayes.errors import SettingError
from nbayes.runners.hadoop.runner import HadoopRunner


def test_partition_tasks_balances_mappers(tmp_path):
    runner = HadoopRunner(
        Settings(jobconf=("mapreduce.input.fileinputformat.split.maxsize=100",)), str(tmp_path)
    )
    sizes = [50, 50, 40, 30, 30, 30, 30, 20, 10, 10]
    assert [sum(mapper_sizes) for mapper_sizes in runner.partition_tasks(sizes, sizes)] == [100, 100, 100]
    assert runner.partition_tasks([], []) == [[]]


def test_runner_rejects_non_integer_reducer_count(tmp_path):
    with pytest.raises(SettingError, match="whole number"):
        HadoopRunner(Settings(jobconf=("mapreduce.job.reduces=many",)), str(tmp_path))
