import json

import pytest

from nbayes.config.pipeline_config import PipelineConfig
from nbayes.config.settings import Settings, get_setting_declarations, parse_settings
from nbayes.errors import SettingError


def test_model_settings_omit_explicit_defaults():
    """Airflow's Params include every setting, and a run whose model settings differ is an ad hoc run."""
    defaults = {setting.name: setting.default for setting in get_setting_declarations()}
    params = json.loads(json.dumps(defaults))
    assert parse_settings(params).model_settings == Settings().model_settings == {}
    assert parse_settings(params | {"alpha": 2, "top": 3}).model_settings == {"alpha": 2}


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("top", 0),
        ("text", ["body", 1]),
        ("label", "\udcff"),
        ("memory", "lots"),
        ("prior", "a=1,a=2"),
        ("rename", {"a": "b", "b": "a"}),
        ("target_recall", {"a": 80.0}),
        ("target_precision", 97),
        ("jobconf", ("key",)),
    ],
)
def test_setting_error_has_setting_and_value(setting, value):
    with pytest.raises(SettingError, match=f"^{setting}: ") as raised:
        parse_settings({setting: value})
    assert raised.value.setting == setting
    assert raised.value.value == value


def test_config_file_error_names_the_toml_key_in_the_cli(tmp_path, monkeypatch):
    monkeypatch.setattr("nbayes.messages.uses_option_syntax", True)
    path = tmp_path / "mail.toml"
    path.write_text('data = "data"\nmodel = "model"\nwindow_days = 0\n')
    with pytest.raises(SettingError, match=r"mail\.toml: window_days: Expected") as raised:
        PipelineConfig.read(path)
    assert raised.value.setting == "window_days"
    assert raised.value.value == 0
