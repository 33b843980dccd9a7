"""Regenerates the tables in docs/settings.md from the setting declarations. `make docs` runs this."""

import json
from pathlib import Path

from nbayes.config.settings import SETTING_GROUPS, SettingDeclaration, get_setting_declarations

SETTINGS_DOC = Path(__file__).parents[1] / "docs" / "settings.md"
GENERATED_MARKER = "<!-- `make docs` writes the rest from nbayes/config/settings.py. -->\n"


def render_settings_doc() -> str:
    """Return the text of docs/settings.md, with everything after the marker regenerated."""
    lines = []
    for group, title in SETTING_GROUPS.items():
        lines += ["", f"## {title}", "", "| Setting | Meaning |", "| --- | --- |"]
        lines += map(_format_row, get_setting_declarations(group))
    preamble = SETTINGS_DOC.read_text("utf-8").partition(GENERATED_MARKER)[0]
    return preamble + GENERATED_MARKER + "\n".join(lines) + "\n"


def _format_row(setting: SettingDeclaration) -> str:
    description = setting.description
    if setting.choices:
        description += f" One of {', '.join(f'`{choice}`' for choice in setting.choices)}."
    if setting.default not in (None, ()):
        description += f" Default: `{json.dumps(setting.default)}`."
    return f"| `{setting.name}` | {description} |"


if __name__ == "__main__":
    SETTINGS_DOC.write_text(render_settings_doc(), "utf-8")
