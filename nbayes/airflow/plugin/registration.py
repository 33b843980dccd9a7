"""The plugin's declaration. Every Airflow process loads this module, so its imports must stay light."""

import asyncio
from collections.abc import Callable
from importlib import import_module
from typing import Any
from urllib.parse import quote

from airflow.plugins_manager import AirflowPlugin

ICON_SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke="#6b8fe0" '
    'stroke-width="2" stroke-linecap="round"><path d="M2 17c6 0 6-13 10-13s4 13 10 13M2 21h20"/></svg>'
)
TAG_FILTER = {"dag.tags.name": ["nbayes"]}


async def _handle_request(scope: Any, receive: Callable[..., Any], send: Callable[..., Any]) -> None:
    """An ASGI app that imports the routes, and so NumPy and Numba, on first use and off the event loop."""
    routes = await asyncio.to_thread(import_module, "nbayes.airflow.plugin.routes")
    await routes.app(scope, receive, send)


def _make_view(destination: str, route: str, href: str, **options: Any) -> Any:
    """Return an entry of `external_views`. `href` is relative to Airflow's base URL."""
    return {
        "name": "nbayes",
        "destination": destination,
        "url_route": route,
        "href": href,
        "icon": f"data:image/svg+xml,{quote(ICON_SVG)}",
        **options,
    }


class NBayesPlugin(AirflowPlugin):
    """Adds the report to the side bar, and as a tab to each nbayes DAG and DAG run."""

    name = "nbayes"
    fastapi_apps = [{"name": "nbayes", "app": _handle_request, "url_prefix": "/nbayes"}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        _make_view("nav", "nbayes", "nbayes/"),
        _make_view("dag", "nbayes-model", "nbayes/{DAG_ID}", applies_to=TAG_FILTER),
        _make_view("dag_run", "nbayes-report", "nbayes/{DAG_ID}?run={RUN_ID}", applies_to=TAG_FILTER),
    ]
