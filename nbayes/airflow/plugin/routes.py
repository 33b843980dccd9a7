"""The plugin's HTTP routes. A request names a DAG or one of its runs, and never a path."""

from dataclasses import replace
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlencode

from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from starlette.exceptions import HTTPException

from nbayes import storage
from nbayes.airflow.configs import ConfigOrError
from nbayes.airflow.plugin.database import query_configs, query_dag_run, query_scheduler_notices
from nbayes.airflow.plugin.interactive_prediction import MAX_INPUT_BYTES, render_interactive_prediction
from nbayes.airflow.plugin.model_status import (
    describe_missing_version,
    describe_read_error,
    get_pipeline_status,
    open_registry,
)
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.errors import NBayesError, format_error
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.run_records import read_run_records
from nbayes.reports.html.content import Report
from nbayes.reports.html.render import CONTENT_SECURITY_POLICY, render_template
from nbayes.reports.notices import Notice, Status
from nbayes.reports.status import describe_version

HEADERS = {
    "Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
REQUIRES_DAG_ACCESS = Depends(requires_access_dag("GET"))
LOGIN_URL = "../api/v2/auth/login"

VersionNumber = Annotated[int | None, Query(ge=1, lt=10**9)]


def _authenticate_request(request: Request, _user: GetUserDep) -> None:
    """Record that the user is authenticated. Airflow's 403 means either an invalid token or no permission."""
    request.state.nbayes_authenticated = True


# Airflow doesn't authenticate a plugin's routes, including FastAPI's generated documentation.
app = FastAPI(openapi_url=None, dependencies=[Depends(_authenticate_request)])


class ModelView:
    """The model that a request refers to: a pipeline config's, or that of the DAG run `run`."""

    def __init__(self, dag_id: str, request: Request, user: GetUserDep, run: str | None = None) -> None:
        configs = query_configs()
        readable = _filter_readable(configs, request, user)
        if dag_id not in readable:
            raise HTTPException(404, "This DAG has no nbayes model.")
        self.dag_id = dag_id
        self.config = readable[dag_id]
        self.has_overview = len(readable) > 1
        self.url = f"./{quote(dag_id)}"
        self.dag_run = query_dag_run(dag_id, run) if run else None
        if run and not self.dag_run:
            raise HTTPException(404, "This DAG has no such run.")
        self.model_path = self.dag_run.model_path if self.dag_run else None
        if any(
            isinstance(config, PipelineConfig) and config.model == self.model_path
            for other_dag_id, config in configs.items()
            if other_dag_id not in readable
        ):
            raise HTTPException(403)

    def build_url(self, **query: Any) -> str:
        """Return the relative URL of this view with the parameters `query`."""
        run_query = {"run": self.dag_run.run_id} if self.dag_run else {}
        return f"{self.url}?{urlencode(run_query | query)}".rstrip("?")

    def render_page(self, template: str, status_code: int = 200, **variables: Any) -> Response:
        title = _get_title(self.dag_id, self.config)
        html = render_template(template, title=title, has_overview=self.has_overview, **variables)
        return HTMLResponse(html, status_code, HEADERS)

    def render_status(self, status: Status, status_code: int = 200) -> Response:
        """Return a page with only `status` and a link to the current version's report."""
        return self.render_page("message", status_code, status=status, current_url=self.url)

    def render_pipeline_status(self, report_error: Exception | None = None) -> Response:
        """Return a page with only the pipeline's status, for when the current version has no report."""
        return self.render_page("message", status=get_pipeline_status(self.dag_id, self.config, report_error))


@app.get("/")
def get_overview(request: Request, user: GetUserDep) -> Response:
    """Return the status of every pipeline that the user may read, or the report if there is only one."""
    configs = _filter_readable(query_configs(), request, user)
    if len(configs) == 1:
        return get_report(ModelView(next(iter(configs)), request, user))
    if not configs:
        raise HTTPException(200, "There is no classifier that you may see.")
    pipelines = [
        (dag_id, _get_title(dag_id, config), get_pipeline_status(dag_id, config))
        for dag_id, config in configs.items()
    ]
    return HTMLResponse(
        render_template("overview", title="Classifiers", pipelines=pipelines), headers=HEADERS
    )


@app.get("/{dag_id}", dependencies=[REQUIRES_DAG_ACCESS])
def get_report(
    view: Annotated[ModelView, Depends()],
    version: VersionNumber = None,
    against: VersionNumber = None,
    download: Literal["suspects"] | None = None,
) -> Response:
    """Return the report on `version`, compared with `against`, or with `download` the label issues."""
    if isinstance(view.config, NBayesError):
        return view.render_pipeline_status()
    number = version or (view.dag_run.version if view.dag_run else None)
    if view.dag_run and not number:
        return view.render_status(view.dag_run.get_status())
    try:
        with open_registry(view.config, view.model_path) as registry:
            if download:
                return _download_label_issues(view.config, registry)
            return _render_report(view, view.config, registry, number=number, against=against)
    except (NBayesError, OSError) as error:
        return (
            view.render_status(describe_read_error(error)) if number else view.render_pipeline_status(error)
        )


def _render_report(
    view: ModelView, config: PipelineConfig, registry: ModelRegistry, number: int | None, against: int | None
) -> Response:
    stored_numbers = [version.number for version in registry.list_versions()] if registry.exists() else []
    for requested in (number, against):
        if requested and requested not in stored_numbers:
            return _render_missing_version(view, requested, stored_numbers)
    if not (number or (stored_numbers and registry.promotion_log.read_last_entry())):
        return view.render_pipeline_status()
    is_ad_hoc = registry.path != config.model
    notices = [] if is_ad_hoc else query_scheduler_notices(view.dag_id, config, read_run_records(registry))
    report = Report.from_registry(registry, number, against, notices)
    if view.dag_run and number == view.dag_run.version:
        status = view.dag_run.get_status(describe_version(report.manifest))
        report = replace(report, status=status, runs=view.dag_run.records)
    return view.render_page(
        "report",
        report=report,
        build_url=view.build_url,
        is_ad_hoc=is_ad_hoc,
        current_url=view.url if view.dag_run or not report.is_current else None,
    )


def _render_missing_version(view: ModelView, number: int, stored_numbers: list[int]) -> Response:
    if view.dag_run and number == view.dag_run.version:
        notice = Notice("Model", "muted", f"Version {number} is no longer kept, so it has no report.")
        return view.render_status(view.dag_run.get_status([notice]))
    return view.render_status(describe_missing_version(number, stored_numbers), 404)


def _download_label_issues(config: PipelineConfig, registry: ModelRegistry) -> Response:
    path = (
        config.suspects if registry.path == config.model else config.get_ad_hoc_suspects_path(registry.path)
    )
    if not path or not storage.exists(path):
        raise HTTPException(404, "The list of suspect labels isn't there. The next night writes it again.")
    disposition = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(storage.get_name(path))}"}
    with storage.open(path) as file:
        return Response(file.read(), headers=HEADERS | disposition, media_type="application/octet-stream")


async def _read_limited_body(request: Request) -> bytes:
    """Return the request's body, reading no further once it exceeds `MAX_INPUT_BYTES`."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_INPUT_BYTES:
            break
    return bytes(body)


@app.post("/{dag_id}", dependencies=[REQUIRES_DAG_ACCESS])
def predict_row(
    view: Annotated[ModelView, Depends()],
    body: Annotated[bytes, Depends(_read_limited_body)],
    version: VersionNumber = None,
) -> Response:
    """Return an HTML fragment with the prediction for `body`, a JSON list with a string for each column."""
    try:
        with open_registry(view.config, view.model_path) as registry:
            assert isinstance(
                view.config, PipelineConfig
            )  # `open_registry` raises an invalid config's error.
            html = render_interactive_prediction(registry.get_version(version), body, view.config.settings)
            return HTMLResponse(html, headers=HEADERS)
    except (NBayesError, OSError) as error:
        return PlainTextResponse(format_error(error), 400, HEADERS)


@app.exception_handler(HTTPException)
def handle_http_error(request: Request, error: HTTPException) -> Response:
    """Return the error as HTML or text instead of JSON. Redirect a logged-out browser to the login."""
    message = str(error.detail)
    if error.status_code in (401, 403):
        is_authenticated = hasattr(request.state, "nbayes_authenticated")
        if (
            not is_authenticated
            and request.method == "GET"
            and "text/html" in request.headers.get("accept", "")
        ):
            next_url = f"{request.url.path}?{request.url.query}".rstrip("?")
            return RedirectResponse(f"{LOGIN_URL}?{urlencode({'next': next_url})}", headers=HEADERS)
        message = "You don't have permission to see this." if is_authenticated else "Log in to Airflow first."
    if request.method != "GET":
        return PlainTextResponse(message, error.status_code, HEADERS)
    html = render_template(
        "message", title="nbayes", status=Status(message, "muted"), has_overview=error.status_code != 200
    )
    return HTMLResponse(html, error.status_code, HEADERS)


@app.exception_handler(RequestValidationError)
def handle_validation_error(request: Request, _error: RequestValidationError) -> Response:
    """Return a 404 for a malformed query parameter."""
    return handle_http_error(
        request, HTTPException(404, "That address is mistyped. A version is a whole number, such as 3.")
    )


def _filter_readable(
    configs: dict[str, ConfigOrError], request: Request, user: GetUserDep
) -> dict[str, ConfigOrError]:
    def can_read(dag_id: str) -> bool:
        try:
            requires_access_dag("GET", param_dag_id=dag_id)(request, user)
        except HTTPException:
            return False
        return True

    return {dag_id: config for dag_id, config in configs.items() if can_read(dag_id)}


def _get_title(dag_id: str, config: ConfigOrError) -> str:
    return config.name if isinstance(config, PipelineConfig) else dag_id
