"""Settings, from the environment."""

import pytest
from pydantic import Field

from taskyard import TaskyardError
from taskyard.config.environment import EnvironmentSettings
from taskyard.config.settings import Settings, load_settings


class StockSettings(EnvironmentSettings):
    stock_rows: int = 10
    key: str | None = Field(None, validation_alias="STOCK_KEY")


def test_a_service_reads_its_own_variables(monkeypatch):
    monkeypatch.setenv("TASKYARD_STOCK_ROWS", " 5 ")
    monkeypatch.setenv("STOCK_KEY", "k")

    assert StockSettings.load() == StockSettings(stock_rows=5, key="k")
    assert StockSettings().stock_rows == 10


def test_only_a_field_s_own_variable_sets_it():
    others = {"data": "x", "DATA": "x", "taskyard_data": "x", "TASKYARD_NATS_URL": "x", "TASKYARD_DEMO": "1"}

    assert load_settings(others | {"TASKYARD_MAX_STEPS": " "}).model_fields_set == set()


def test_values_are_read_as_people_write_them(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    given = {"TASKYARD_LOG_LEVEL": "DEBUG", "TASKYARD_CONTEXT_TOOLS": "a, b a", "NATS_CA": "~/ca", "DEMO_MODE": "Yes"}

    assert load_settings(given) == Settings(
        log_level="debug", context_tools=("a", "b"), nats_ca=tmp_path / "ca", demo=True
    )


def test_every_bad_value_is_named_by_its_variable():
    with pytest.raises(TaskyardError) as caught:
        load_settings({"DEMO_MODE": "perhaps", "TASKYARD_JAEGER_URL": "here"})

    assert caught.value.message == (
        "DEMO_MODE is 'perhaps': Input should be a valid boolean, unable to interpret input. "
        "TASKYARD_JAEGER_URL is 'here': Give a URL such as https://example.org."
    )


def test_known_settings_are_not_read_again():
    class Own(Settings):
        orka: bool = False

    own = Own.load({"TASKYARD_ORKA": "1", "TASKYARD_MAX_STEPS": "many"}, known=Settings(demo=True))

    assert (own.demo, own.orka, own.model_fields_set) == (True, True, {"demo", "orka"})
