"""The file, as people have it."""

import json

import pytest

from taskyard import TaskyardError
from taskyard_bridge.config import read_config
from tests.mesh import ROOT

URL = "http://127.0.0.1/mcp"
VS_CODE = """\ufeff// Ours\r
{"inputs": [{"id": "api-key", "type": "promptString"}],\r
 "servers": {\r
  "Files": {"type": "stdio", "command": "sh", "args": ["${workspaceFolder}", 8, "$${A}", "${UNSET:-b}"],\r
            "env": {"KEY": "${input:api-key}", "ON": true, "USER": null}, "envFile": "more.env", "dev": {},},\r
  "web": {"serverUrl": "http://127.0.0.1/", "headers": {"X-Key": "${env:API_KEY}"}, "timeout": 60000, "auth": {}},\r
  "off": {"command": "${UNSET}", "disabled": true},\r
}}"""


@pytest.mark.parametrize("name", ["mcp.json", "MCP.JSON", "mcp.jsonc", "mcp"])
def test_an_editor_s_file(tmp_path, monkeypatch, name):
    monkeypatch.setenv("API_KEY", "open-sesame")
    (folder := tmp_path / ".vscode").mkdir()
    (folder / name).write_bytes(VS_CODE.encode())
    (folder / "more.env").write_text("MORE=1\nKEY=loses\n")

    files, web = read_config(folder / name)

    assert files.args == [str(tmp_path), "8", "${A}", "b"]
    assert [files.environment.get(key) for key in ("KEY", "ON", "MORE", "USER")] == ["open-sesame", "true", "1", None]
    assert web.headers == {"X-Key": "open-sesame"}
    assert web.secrets == {"open-sesame"}


@pytest.mark.parametrize(
    ("servers", "said"),
    [
        ({"a": {}}, "a: give either a command or a url"),
        ({"a": "sh"}, "must be an object"),
        ({"a": {"command": "no-such-program"}}, "cannot find the program 'no-such-program'"),
        ({"a": {"command": "sh -c hunter2"}}, "Put them in args"),
        ({"a": {"command": "sh", "args": "hunter2"}}, "args: Input should be a valid list"),
        ({"a": {"command": "sh", "env": {"A": "${UNSET}"}}}, "needs the variable UNSET"),
        ({"a": {"url": "hunter2"}}, "https://host/path"),
        ({"a": {"url": URL, "headers": {"A": "hunter2\nB: c"}}}, "line break"),
        ({"a": {"url": URL, "risk": "low"}}, 'put risk inside "taskyard"'),
        ({"a": {"url": URL, "taskyard": {"riks": "low"}}}, "Did you mean 'risk'?"),
        ({"a": {"url": URL, "taskyard": {"tools": {"t": {"risk": "none"}}}}}, "taskyard.tools.t.risk"),
        ({"a": {"url": URL, "taskyard": {"auth": {"clientSecret": "hunter2"}}}}, "tokenUrl and clientId"),
        ({"a-b": {"url": URL}, "A_B": {"url": URL}}, "named like a-b"),
        ({"--": {"url": URL}}, "a letter or a digit"),
    ],
)
def test_a_bad_entry_is_named_and_its_values_are_not(tmp_path, servers, said):
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))

    with pytest.raises(TaskyardError) as raised:
        read_config(path)

    assert said in raised.value.message
    assert raised.value.message.startswith(str(path))
    assert "hunter2" not in raised.value.message


@pytest.mark.parametrize(
    ("text", "said"), [("", "must hold an object"), ("{", "not valid JSON"), ('{"mcpservers": {}}', "Did you mean")]
)
def test_a_bad_file(tmp_path, text, said):
    (path := tmp_path / "mcp.json").write_text(text)

    with pytest.raises(TaskyardError, match=said):
        read_config(path)


def test_the_example_is_valid_with_everything_turned_on(tmp_path, monkeypatch):
    text = (ROOT / "examples" / "mcp.json").read_text().replace('"disabled": true', '"disabled": false')
    (path := tmp_path / "mcp.json").write_text(text.replace("mcp-server-time", "sh").replace("npx", "sh"))
    monkeypatch.setenv("CRM_SECRET", "open-sesame")

    assert [entry.name for entry in read_config(path)] == ["time", "files", "crm", "travel"]
