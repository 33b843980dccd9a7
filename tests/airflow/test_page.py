"""The plugin in a real Airflow with a scheduler, tested over HTTP and in Chromium."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

import nbayes
from tests.browser import assert_text_contrast, type_text
from tests.hadoop.support import wait_until
from tests.support import generate_documents, write_tsv

ROOT = Path(__file__).parents[2]
TICKETS_DIRECTORY = ROOT / "examples/tickets"
SIDE_BAR_LINK = "a[href='/plugin/nbayes']"
MARKUP = '<img src=x onerror="top.ran=1"><script>top.ran=1</script>'

# Airflow's SimpleAuthManager has no per-DAG permissions.
AUTH_MANAGER = """
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

class AllButSecret(SimpleAuthManager):
    def is_authorized_dag(self, *, details=None, **options):
        secret = details and details.id == "nbayes_secret"
        return not secret and super().is_authorized_dag(details=details, **options)
"""


class AirflowServer:
    """A client of `nbayes ui`, and the directory of pipeline configs that it serves."""

    def __init__(self, directory):
        self.directory = directory
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.session = requests.Session()

    def write_config(self, name, **keys):
        keys = {"data": str(TICKETS_DIRECTORY / "train.tsv"), "model": f"{name}.model", "schedule": ""} | keys
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items()]
        (self.directory / f"{name}.toml").write_text("".join(lines))

    def wait_for_dag(self, name):
        """Request parsing of the DAG file until the DAG of the config `name` exists."""
        token = self.get("api/v2/dags/nbayes_tickets").json()["file_token"]

        def is_parsed():
            self.session.put(f"{self.url}/api/v2/parseDagFile/{token}", timeout=90)
            return self.get(f"api/v2/dags/nbayes_{name}").ok

        wait_until(is_parsed)

    def log_in(self):
        passwords = self.directory / "home/simple_auth_manager_passwords.json.generated"
        self.password = json.loads(passwords.read_text())["admin"]
        response = self.post("auth/token", {"username": "admin", "password": self.password})
        self.session.headers["Authorization"] = f"Bearer {response.json()['access_token']}"

    def get(self, path):
        return self.session.get(f"{self.url}/{path}", timeout=90)

    def post(self, path, body):
        return self.session.post(f"{self.url}/{path}", json=body, timeout=90)


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    airflow = AirflowServer(tmp_path_factory.mktemp("classifiers"))
    airflow.write_config(
        "tickets",
        predict=str(TICKETS_DIRECTORY / "test.tsv"),
        output="predictions",
        shards=2,
        suspects="suspects.csv",
    )
    (airflow.directory / "strict_auth.py").write_text(AUTH_MANAGER)
    environment = os.environ | {
        "PYTHONPATH": str(airflow.directory),
        "AIRFLOW__CORE__AUTH_MANAGER": "strict_auth.AllButSecret",
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(ROOT / "plugins"),
    }
    command = [sys.executable, "-m", "nbayes", "ui", airflow.directory, "--port", str(airflow.port)]
    command += ["--home", airflow.directory / "home"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any(airflow.url in line for line in server.stdout), "Airflow didn't start"
            airflow.log_in()
            yield airflow
        finally:
            server.terminate()
            server.communicate()


@pytest.fixture(scope="module")
def browser(airflow):
    """A logged-in browser page, with a light system theme."""
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(color_scheme="light")
        page.set_default_timeout(30_000)
        expect.set_options(timeout=30_000)
        page.goto(f"{airflow.url}/nbayes/")  # must redirect to the login page and back
        type_text(page.locator("[name=username]"), "admin")
        type_text(page.locator("[name=password]"), airflow.password)
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url(f"{airflow.url}/nbayes/")
        yield page


@pytest.fixture(scope="module")
def extra_configs(airflow):
    """More configs, added at once because plugin wait for the DAG processor can take 30 seconds."""
    for name in ("table", "secret", "lifecycle"):
        airflow.write_config(name)
    airflow.write_config("invalid", shardz=2)
    for user in ("first", "second"):
        airflow.write_config(user, model="hdfs:///model", hdfs_connection=user)
    airflow.wait_for_dag("second")


def trigger_dag(airflow, browser, **fields):
    """Submit the trigger form with `fields`, wait for the run, and return its state and URL."""
    browser.goto(f"{airflow.url}/dags/nbayes_tickets")
    browser.get_by_role("button", name="Trigger").first.click()
    form = browser.get_by_role("dialog")
    expect(form.locator("#element_label")).to_be_visible()
    expect(form.locator("#element_alpha")).to_be_hidden()
    for name, text in fields.items():
        form.locator(f"#element_{name}").fill(text)
    form.locator("#element_output").click()
    form.get_by_role("button", name="Trigger", exact=True).click()
    browser.wait_for_url("**/runs/**")
    run_url = browser.url
    run_id = re.search("/runs/([^/?]+)", run_url)[1]
    browser.goto("about:blank")  # the run's page polls, which slows the tasks on a small machine
    response = airflow.get(f"api/v2/dags/nbayes_tickets/dagRuns/{run_id}/wait?interval=1")
    return json.loads(response.text.splitlines()[-1])["state"], run_url


def assert_response(response, status_code, expected_text):
    assert response.status_code == status_code
    assert expected_text in response.text


def open_run_tab(browser, run_url):
    browser.goto(run_url)
    browser.locator("a[href$='plugin/nbayes-report']").click()
    return browser.frame_locator("iframe")


def test_run_tab_shows_report_of_triggered_run(airflow, browser):
    state, run_url = trigger_dag(airflow, browser)
    assert state == "success"
    browser.goto(f"{run_url}/tasks/PredictProbability/mapped")
    expect(browser.get_by_role("row").filter(has_text="Success")).to_have_count(2)

    page = open_run_tab(browser, run_url)
    [output] = airflow.directory.glob("predictions/*.jsonl")
    accuracy = nbayes.inspect(airflow.directory / "tickets.model", terms=0)["expected_accuracy"]
    for expected_text in (f"{accuracy:.1%}", str(output)):
        expect(page.locator("#status")).to_contain_text(expected_text)
        if version("apache-airflow") >= "3.4":
            assert (
                expected_text
                in airflow.get("api/v2/dags/nbayes_tickets/dagRuns").json()["dag_runs"][0]["note"]
            )
    type_text(page.get_by_role("textbox"), f"{MARKUP} I was charged twice, and the invoice is wrong")
    page.get_by_role("button", name="Predict").click()
    expect(page.locator("#ranking b")).to_have_text("billing")
    expect(page.locator("#reasons")).to_contain_text("invoice")
    link = page.get_by_role("link", name="Download all")
    if version("apache-airflow") >= "3.4":
        with browser.expect_download() as download:
            link.click()
        downloaded = download.value.path().read_bytes()
    else:  # Its iframe blocks downloads, so request the link directly.
        downloaded = browser.request.get(link.evaluate("link => link.href")).body_offset()
    assert downloaded == (airflow.directory / "suspects.csv").read_bytes()

    body = page.locator("body")
    light_background = "rgb(246, 247, 249)"
    expect(body).to_have_css("background-color", light_background)
    assert_text_contrast(body)
    # As when the dark theme is chosen in another of Airflow's tabs.
    browser.evaluate("dispatchEvent(new StorageEvent('storage', {key: 'theme', newValue: 'dark'}))")
    expect(body).not_to_have_css("background-color", light_background)
    assert_text_contrast(body)


def test_run_tab_shows_ad_hoc_model_and_report_links_versions(airflow, browser, tmp_path):
    files = [write_tsv(tmp_path / f"{seed}.tsv", generate_documents(seed, 100)) for seed in (1, 2)]
    state, run_url = trigger_dag(airflow, browser, data=f"{files[0]}\n{files[1]}")
    assert state == "success"
    page = open_run_tab(browser, run_url)
    expect(page.locator("header")).to_contain_text("a trial")
    expect(page.locator(".metrics")).to_contain_text("Rows200")
    expect(page.locator("#classes td.label").first).to_have_text("c0")

    nbayes.train(TICKETS_DIRECTORY / "*.tsv", airflow.directory / "tickets.model", gate=False)
    browser.locator(SIDE_BAR_LINK).click()  # With one config, this opens its report.
    page.get_by_role("link", name="Version 1", exact=True).click()
    expect(page.locator("#status h2")).to_have_text("Version 1 served until it was replaced.")
    page.get_by_role("link", name="version 2", exact=True).click()
    expect(page.locator("#comparison h2")).to_have_text("Compared with version 2")


def test_failed_run_shows_cause_in_log_and_failure_in_report(airflow, browser):
    (airflow.directory / "tickets.toml.bak").write_text((airflow.directory / "tickets.toml").read_text())
    airflow.write_config("tickets", label="squad")
    state, run_url = trigger_dag(airflow, browser, label="squad")
    (airflow.directory / "tickets.toml.bak").rename(airflow.directory / "tickets.toml")
    assert state == "failed"
    browser.goto(f"{run_url}/tasks/plan_training")
    expect(browser.get_by_text("Name the column of classes with `label`.").last).to_be_in_viewport()
    page = open_run_tab(browser, run_url)
    expect(page.locator("#status h2")).to_have_text("This run failed.")
    page.get_by_role("link", name="as it stands now").click()
    expect(page.locator("#status h2")).to_contain_text("is serving, but the last training failed.")


def test_report_escapes_markup_in_labels_and_cells(airflow, extra_configs, browser, tmp_path):
    rows = [{"label": f"kind {n % 40}", "shape": f"shape{n % 40}", "size": n * 1.5} for n in range(400)]
    rows += [{"label": MARKUP, "shape": MARKUP, "size": n + 0.25} for n in range(20)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    nbayes.train(
        tmp_path / "rows.jsonl", airflow.directory / "table.model", categorical=["shape"], numeric=["size"]
    )

    browser.goto(airflow.url)
    browser.locator(SIDE_BAR_LINK).click()
    page = browser.frame_locator("iframe")
    page.get_by_role("link", name="table").click()
    classes = page.locator("#classes tbody tr")
    expect(classes).to_have_count(15)
    expect(classes.first).to_contain_text(MARKUP)
    page.get_by_role("button", name="Rows").first.click()
    expect(classes.first).to_contain_text("kind")
    type_text(page.get_by_role("searchbox"), "SHAPE39")
    expect(classes).to_contain_text(["kind 39"])
    expect(classes).to_have_count(1)

    suggested = page.get_by_label("shape").evaluate(
        "field => [...field.list.options].map(option => option.value)"
    )
    assert (suggested[0], len(suggested)) == (MARKUP, 41)
    type_text(page.get_by_label("shape"), MARKUP)
    page.get_by_role("button", name="Predict").click()
    expect(page.locator("#ranking b")).to_have_text(MARKUP)
    expect(page.locator("#reasons")).to_contain_text("shape=<img src=x")
    expect(page.locator("img")).to_have_count(0)
    assert browser.evaluate("window.ran") is None

    type_text(page.get_by_label("size"), "large")
    page.get_by_role("button", name="Predict").click()
    expect(page.locator("#prediction-result")).to_contain_text("This row was rejected")


@pytest.mark.parametrize(
    "request_line", ["GET ", "GET nbayes_tickets", "POST nbayes_tickets", "GET openapi.json"]
)
def test_anonymous_requests_get_401(airflow, request_line):
    method, path = request_line.split(" ")
    assert requests.request(method, f"{airflow.url}/nbayes/{path}", timeout=60).status_code == 401


def test_invalid_token_is_treated_as_logged_out(airflow):
    url = f"{airflow.url}/nbayes/nbayes_tickets"
    headers = {"Authorization": "Bearer invalid"}
    assert_response(requests.get(url, headers=headers, timeout=60), 403, "Log in to Airflow first.")
    response = requests.get(url, headers=headers | {"Accept": "text/html"}, allow_redirects=False, timeout=60)
    assert "auth/login" in response.headers["Location"]


def test_routes_require_dag_permission_and_nbayes_dag(airflow, extra_configs):
    for query in ("", "?download=suspects", "?run=any"):
        response = airflow.get(f"nbayes/nbayes_secret{query}")
        assert_response(response, 403, "have permission")
    assert airflow.post("nbayes/nbayes_secret", ["text"]).status_code == 403
    assert "nbayes_table" in airflow.get("nbayes/").text
    assert "nbayes_secret" not in airflow.get("nbayes/").text
    assert airflow.get("nbayes/another_dag").status_code == 404
    assert airflow.post("nbayes/another_dag", ["text"]).status_code == 404


def test_routes_handle_missing_model_bad_requests_and_corruption(airflow, extra_configs):
    model = airflow.directory / "lifecycle.model"
    assert "No model yet" in airflow.get("nbayes/nbayes_lifecycle").text

    nbayes.train(TICKETS_DIRECTORY / "train.tsv", model)
    policy = airflow.get("nbayes/nbayes_lifecycle").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    for query, message in {
        "version=7": "Version 7 doesn",
        "against=x": "mistyped",
        "run=x": "no such run",
    }.items():
        response = airflow.get(f"nbayes/nbayes_lifecycle?{query}")
        assert_response(response, 404, message)
    assert "knows none of these terms" in airflow.post("nbayes/nbayes_lifecycle", ["zzzz"]).text
    for body, message in (
        (["long " * 21_000], "up to 100 kB"),
        (["a", "b"], "Expected"),
        ({}, "Expected"),
    ):
        response = airflow.post("nbayes/nbayes_lifecycle", body)
        assert_response(response, 400, message)

    (model / "versions/000001/manifest.json").write_text("{")
    response = airflow.get("nbayes/nbayes_lifecycle")
    assert_response(response, 200, "manifest.json is damaged")
    assert "manifest.json is damaged" in airflow.get("nbayes/").text


def test_overview_lists_invalid_config_with_valid_ones(airflow, extra_configs):
    overview = airflow.get("nbayes/").text
    assert "shardz" in overview
    assert "nbayes_tickets" in overview
    response = airflow.get("nbayes/nbayes_invalid")
    assert_response(response, 200, "file has a mistake")


def test_hdfs_model_is_read_with_its_configured_connection(airflow, extra_configs, tmp_path):
    """A mock NameNode serves WebHDFS's three read operations from a directory for plugin user."""

    def get_file_status(path):
        info = path.stat()
        fields = {"length": info.st_size, "modificationTime": 0, "fileId": info.st_ino}
        fields |= {"permission": "755", "group": "staff"}
        return {"type": "DIRECTORY" if path.is_dir() else "FILE", "pathSuffix": path.name, **fields}

    class NameNode(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            query = dict(parse_qsl(url.query))
            path = tmp_path / query["user.name"] / unquote(url.path).removeprefix("/webhdfs/v1/")
            if not path.exists():
                body = json.dumps(
                    {"RemoteException": {"exception": "FileNotFoundException", "message": ""}}
                ).encode()
            elif query["op"] == "OPEN":
                body = path.read_bytes()[int(query.get("offset", 0)) :][: int(query.get("length", 1 << 30))]
            elif query["op"] == "LISTSTATUS":
                body = json.dumps(
                    {"FileStatuses": {"FileStatus": list(map(get_file_status, path.iterdir()))}}
                ).encode()
            else:
                body = json.dumps({"FileStatus": get_file_status(path)}).encode()
            self.send_response(200 if path.exists() else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), NameNode) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for user in ("first", "second"):
            (tmp_path / "rows.tsv").write_text(f"{user}-yes\tone\n{user}-no\ttwo\n")
            nbayes.train(tmp_path / "rows.tsv", tmp_path / user / "model")
            connection = {"conn_type": "webhdfs", "host": "127.0.0.1", "port": server.server_port}
            assert airflow.post("api/v2/connections", {"connection_id": user, "login": user, **connection}).ok
        for user in ("first", "second", "first"):
            assert f"{user}-yes" in airflow.get(f"nbayes/nbayes_{user}").text
            assert f"{user}-yes" in airflow.post(f"nbayes/nbayes_{user}", ["one"]).text
        server.shutdown()


def test_plugin_is_registered_once(airflow):
    assert [plugin["name"] for plugin in airflow.get("api/v2/plugins").json()["plugins"]].count("nbayes") == 1
    assert airflow.get("api/v2/plugins/importErrors").json()["import_errors"] == []


def test_plugin_imports_no_heavy_dependency(tmp_path):
    script = (
        "import sys, airflow.plugins_manager; before = set(sys.modules); import nbayes.airflow.plugin;"
        "print({'fastapi', 'numba', 'numpy', 'pyarrow'} & (set(sys.modules) - before))"
    )
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).endswith(
        "set()\n"
    )
