"""These tests need the cluster of several nodes: `make test-cluster`."""

import os
import shutil
import subprocess

import pytest

from tests.support import ROOT


@pytest.fixture
def run_cluster_command():
    """Runs a command of hadoop/nodes/cluster. Afterwards the cluster is restored."""

    def run_cluster_command(*arguments):
        subprocess.run([ROOT / "hadoop/nodes/cluster", *map(str, arguments)], check=True, timeout=300)

    yield run_cluster_command
    run_cluster_command("repair")


@pytest.fixture
def make_client_environment(tmp_path):
    """Returns the environment of a client whose `settings` override the cluster's."""

    def make_client_environment(settings):
        directory = shutil.copytree(os.environ["HADOOP_CONF_DIR"], tmp_path / "conf")
        properties = [
            f"<property><name>{name}</name><value>{value}</value></property>"
            for name, value in settings.items()
        ]
        overlay = directory / "overlay.xml"
        overlay.write_text(
            overlay.read_text().replace("</configuration>", f"{''.join(properties)}</configuration>")
        )
        return {"HADOOP_CONF_DIR": directory}

    return make_client_environment
