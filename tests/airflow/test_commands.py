"""`make run` and `nbayes ui`."""

import os
import signal
import socket
import stat
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import requests

ROOT = Path(__file__).parents[2]


def run_make(site, *variables):
    """Run the checkout's `make run` in the test's directory, and return the exit code."""
    (site.directory / "Makefile").write_text(
        f"BIN := {os.path.dirname(sys.executable)}\nsetup:\ninclude {ROOT}/dags/airflow.mk\n"
    )
    call = "import os, sys; os.execvp('make', sys.argv[1:])"
    return site.run_python("-c", call, "make", "run", *variables)


def test_make_run_prints_results_or_only_the_failure_cause(site):
    (site.directory / "labelled").rename(site.directory / "Bob's $HOME data")
    assert run_make(site, "TRAIN=Bob's $HOME data/*.tsv", "PREDICT=new", 'CONF={"shards": 3}') == 0, site.log
    assert "test.tsv:1" in site.log
    assert "on the 40 predicted rows that have a label" in site.log
    assert len(site.log.splitlines()) < 25

    (site.directory / "one.tsv").write_text("only\tone class\n" * 5)
    assert run_make(site, "TRAIN=one.tsv") != 0
    assert "every row has the single class 'only'" in site.log
    assert len(site.log.splitlines()) < 8
    assert not (site.directory / "out/predictions.jsonl").exists()


def test_ui_listens_on_loopback_only_and_leaves_no_process(site):
    with socket.create_server(("127.0.0.1", 0)) as occupying_socket:
        port = occupying_socket.getsockname()[1]
        command = ("-m", "nbayes", "ui", "tickets.toml", "--port", str(port), "--home", "ui")
        assert site.run_python(*command) == 1
        assert "Try another port" in site.log

    with site.start_python(*command) as ui:
        try:
            fields = dict(read_login_fields(ui.stdout))
            login = {"username": fields["User"], "password": fields["Password"]}
            token = requests.post(f"{fields['Address']}/auth/token", json=login, timeout=60).json()
            headers = {"Authorization": f"Bearer {token['access_token']}"}
            dag = requests.get(f"{fields['Address']}/api/v2/dags/nbayes_tickets", headers=headers, timeout=60)
            assert dag.json()["is_paused"] is False
            children = psutil.Process(ui.pid).children(recursive=True)
            assert get_listening_addresses(children) == {("127.0.0.1", port)}
        finally:
            ui.send_signal(signal.SIGTERM)
    assert not psutil.wait_procs(children, timeout=10)[1]
    (passwords,) = (site.directory / "ui").glob("*passwords*")
    assert stat.S_IMODE(passwords.stat().st_mode) == 0o600


def read_login_fields(output):
    """Yield each line as a name and a value, until Airflow is ready."""
    for line in output:
        if line.startswith("Ctrl-C"):
            return
        yield line.strip().partition(" ")[0], line.partition(" ")[2].strip()


def get_listening_addresses(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # parsers come and go
            addresses |= {
                tuple(connection.laddr)
                for connection in process.net_connections()
                if connection.status == "LISTEN"
            }
    return addresses
