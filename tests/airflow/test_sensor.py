"""The connection and the sensor, against a mock NameNode that denies access or hangs."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

PASSWORD = "never-shown-4711"


class MockNameNode(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.server.request_received.set()
        self.server.response_allowed.wait()
        self.send_response(403)
        self.end_headers()
        error = {"exception": "AccessControlException", "message": "Permission denied: user=ada"}
        self.wfile.write(json.dumps({"RemoteException": error}).encode())


@pytest.fixture
def namenode(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockNameNode) as server:
        server.paths = []
        server.request_received = threading.Event()
        server.response_allowed = threading.Event()
        threading.Thread(target=server.serve_forever).start()
        site.environment["AIRFLOW_CONN_LAKE"] = f"webhdfs://ada:{PASSWORD}@127.0.0.1:{server.server_port}"
        site.write_config(wait_for="/exports/_SUCCESS", hdfs_connection="lake")
        yield server
        server.response_allowed.set()
        server.shutdown()


@pytest.mark.slow
def test_sensor_fails_on_permission_denied(site, namenode):
    namenode.response_allowed.set()
    assert not site.run_dag()
    assert site.get_task_states("wait_for_data") == ["failed"], site.log
    assert "Permission denied" in site.log
    assert PASSWORD not in site.log
    (path,) = namenode.paths
    assert path.startswith("/webhdfs/v1/exports/_SUCCESS?")
    assert "user.name=ada" in path


@pytest.mark.slow
def test_sigterm_ends_task_and_dag_run(site, namenode):
    with site.start_python("-m", "airflow", "dags", "test", "nbayes_tickets") as run:
        threading.Thread(
            target=lambda: namenode.request_received.wait(200) and run.terminate(), daemon=True
        ).start()
        log = run.communicate(timeout=300)[0]
    assert run.returncode == 1
    assert "The run was stopped." in log
    assert site.get_task_states("plan_prediction") == ["failed"]
    assert site.get_task_states("clean_up") == ["success"]
