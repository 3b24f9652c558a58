"""`taskyard api-key add --signal`."""

import json

import pytest

from taskyard_cli.main import main


@pytest.fixture
def api_key(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("TASKYARD_API_KEYS", raising=False)

    def run(*arguments):
        code = main(["api-key", *arguments, "--data", str(tmp_path), "--json"])
        return code, capsys.readouterr().out

    return run


def test_the_file_has_format_2_just_while_it_holds_a_signal_key(api_key, tmp_path):
    def file_format():
        return json.loads((tmp_path / "api-keys.json").read_text())["format"]

    api_key("add", "alice")
    formats = [file_format()]
    api_key("add", "warehouse", "--signal", "shipped", "--signal", "lost", "--owner", "alice")
    formats.append(file_format())
    full, limited = json.loads(api_key("list")[1])["keys"]
    api_key("revoke", limited["id"])

    assert ("signals" in full, limited["signals"], limited["owner"]) == (False, ["shipped", "lost"], "alice")
    assert [*formats, file_format()] == [1, 2, 1]


@pytest.mark.parametrize(
    "limits", [("--owner", "alice"), ("--signal", ""), ("--signal", "ship*"), ("--signal", "a", "--owner", "")]
)
def test_a_limit_that_would_not_hold_issues_no_key(api_key, tmp_path, limits):
    assert api_key("add", "warehouse", *limits)[0] != 0
    assert not (tmp_path / "api-keys.json").exists()
