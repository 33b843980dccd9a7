"""JobClient, with a silent process in place of Hadoop's client."""

import subprocess

import pytest

from nbayes.runners.hadoop import client


def test_cancelled_job_reports_unreachable_resource_manager(monkeypatch):
    """Otherwise the job's cleanup and the run's cleanup would each wait for the same timeout."""

    def raise_unreachable(job_directory):
        monkeypatch.setattr(client, "raise_if_cancelled", lambda: pytest.fail("it was cancelled instead"))
        raise client.ClusterUnreachableError("no answer")

    monkeypatch.setattr(client, "SUBMIT_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(client, "list_running_applications", raise_unreachable)
    with subprocess.Popen(["sleep", "60"], stdout=subprocess.PIPE, text=True) as process:
        try:
            with pytest.raises(client.ClusterUnreachableError, match="no answer"):
                client.JobClient("ClassPrior", "job-directory")._follow_output(process)
        finally:
            process.kill()
