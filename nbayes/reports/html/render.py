"""Rendering the report as one self-contained HTML document, for `nbayes report` and the Airflow plugin."""

import base64
import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nbayes import storage
from nbayes.output.destination import Destination
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.run_records import get_run_record_permissions
from nbayes.reports.html import axes
from nbayes.reports.html.content import Report
from nbayes.significance import compute_agresti_coull_margin

STYLE = Markup((files(__package__) / "report.css").read_text("utf-8"))
SCRIPT = Markup((files(__package__) / "report.js").read_text("utf-8"))


def render_report(model: storage.Path, version: int | None = None, against: int | None = None) -> str:
    """Return the HTML report on `version` of the directory `model`, compared with version `against`."""
    registry = ModelRegistry(model)
    return render_template(
        "report",
        title=storage.get_name(registry.path),
        report=Report.from_registry(registry, version, against),
    )


def write_report(model: storage.Path, version: int | None, against: int | None, output: storage.Path) -> None:
    """Write the result of `render_report` to the file `output`."""
    registry = ModelRegistry(model)
    destination = Destination.for_file(output, [registry.get_protected_training_data()])
    html = render_report(model, version, against)
    # The report quotes the whole promotion log and the run records, so all their read permissions apply.
    permissions = [stored.get_permissions(destination.path) for stored in registry.list_versions()]
    permissions.append(get_run_record_permissions(registry, destination.path))
    with destination.open(storage.intersect_permissions(permissions)) as file:
        file.write(html.encode(errors="replace"))  # A directory's name may not be valid UTF-8.


def render_template(template: str, **variables: Any) -> str:
    """Return templates/`template`.html, rendered with `variables`."""
    return _environment.get_template(f"{template}.html").render(variables)


def _compute_csp_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _format_value(value: Any) -> str:
    """Format the value of a setting or a tuned hyperparameter."""
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_format_value(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _truncate_middle(text: str, length: int) -> str:
    """Keep both ends of `text`, where paths and long labels differ most."""
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-(length // 2) :]}"


def _format_time(time: datetime) -> str:
    time = time.astimezone(UTC)
    return f"{time.day} {time:%b %Y, %H:%M} UTC"


CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src {_compute_csp_hash(STYLE)}; script-src {_compute_csp_hash(SCRIPT)}; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'"
)

_environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals.update(
    axes=axes,
    compute_margin_of_error=compute_agresti_coull_margin,
    style=STYLE,
    script=SCRIPT,
    content_security_policy=CONTENT_SECURITY_POLICY,
)
_environment.filters.update(
    number="{:,}".format,
    percent=lambda fraction, digits=1: "–" if fraction is None else f"{fraction:.{digits}%}",
    signed=lambda value, format_spec: format(value, f"+{format_spec}").replace("-", "−"),
    format_value=_format_value,
    format_time=_format_time,
    truncate_middle=_truncate_middle,
)
_environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
