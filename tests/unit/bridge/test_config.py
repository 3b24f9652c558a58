"""The file, as people have it."""

import json
from pathlib import Path

import pytest

from taskyard import TaskyardError
from taskyard_bridge.config.reading import read_config
from tests.mesh import ROOT
from tests.unit.bridge.remotes import stdio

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

    files, web = read_config(folder / name).entries

    assert files.args == [str(tmp_path), "8", "${A}", "b"]
    assert [files.environment.get(key) for key in ("KEY", "ON", "MORE", "USER")] == ["open-sesame", "true", "1", None]
    assert web.headers == {"X-Key": "open-sesame"}
    assert web.secrets == {"open-sesame"}


@pytest.mark.parametrize(
    ("servers", "said"),
    [
        ({"a": {}}, "a is skipped: it has neither a command nor a url"),
        ({"a": {"type": "http", "url": ""}}, "neither a command nor a url"),
        ({"a": {"url": "https://<your-host>/mcp"}}, "still has a placeholder"),
        ({"a": {"url": URL, "command": "sh"}}, "give either"),
        ({"a": {"type": "ws", "url": URL}}, "its type is 'ws'"),
        ({"a": {"url": URL, "disabled": "maybe"}}, "true or false"),
        ({"a": {"url": URL, "excludeTools": {"hunter2": 1}}}, "a list of names"),
        ({"a": {"command": "sh", "sandboxEnabled": True}}, "sandboxEnabled may restrict it"),
        ({"a": {"url": URL, "allowWrites": False}}, "allowWrites may restrict it"),
        ({"a": {"url": URL, "toolFilter": {"allow": ["x"]}}}, "toolFilter may restrict it"),
        ({"a": {"url": URL, "taskyrad": {"risk": "low"}}}, "Did you mean 'taskyard'"),
        ({"a": {"command": "${config:python.path}"}}, "only an editor"),
        ({"a": {"command": "sh", "envFile": "none.env"}}, "Cannot read"),
        ({"a": "sh"}, "must be an object"),
        ({"a": {"command": "no-such-program"}}, "cannot find the program 'no-such-program'"),
        ({"a": {"command": "sh -c hunter2", "args": ["a"]}}, "Put them in args"),
        ({"a": {"command": "sh", "args": {"a": "hunter2"}}}, "args: Input should be a valid list"),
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
def test_a_bad_entry_is_skipped_and_named_and_its_values_are_not(tmp_path, servers, said):
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers | {"good": {"url": URL}}}))

    config = read_config(path)

    (skipped,) = map(str, config.skipped)
    assert said in skipped
    assert "hunter2" not in skipped
    assert config.entries[-1].name == "good"


async def test_the_bridge_serves_the_rest_unless_a_skipped_entry_is_expected(bridge, caplog):
    async with bridge(
        a=stdio() | {"includeTools": ["give", "exit"], "excludeTools": ["exit", "abuot"]}, b={}
    ) as opened:
        assert list(opened.tools()) == ["a-give"]
    assert "b is skipped" in caplog.text
    assert "leaves out 'abuot', and it has no such tool. Did you mean 'about'" in caplog.text

    with pytest.raises(TaskyardError, match=r"b is skipped: cannot find.*needs it"):
        async with bridge(a=stdio(), b={"command": "no-such-program", "taskyard": {"expect": ["t"]}}):
            pass


SH = {"command": "sh", "args": ["-x", "3.10"], "env": {"A": "open-sesame"}}
WEB = {"url": URL, "headers": {"Authorization": "Bearer open-sesame"}}
BOTH = {"files": SH, "web": WEB}
CODEX = f"""model = "o3"
[mcp_servers.files]
command = "sh"
args = ["-x", 3.10]
env_vars = ["A"]
[mcp_servers.web]
url = "{URL}"
bearer_token_env_var = "A"
"""
GOOSE = f"""extensions:
  developer: {{type: builtin, enabled: false}}
  files: {{type: stdio, cmd: sh, args: [-x, 3.10], envs: {{}}, env_keys: [A], available_tools: [], bundled: null}}
  web: {{type: streamable_http, uri: "{URL}", headers: {{Authorization: Bearer $A}}, enabled: true}}
"""
HOSTS = {
    "no wrapper": {"$schema": "x", "//": "Ours", "_comment": "x", "inputs": [], **BOTH},
    "a snippet": f'"mcpServers": {json.dumps(BOTH)},',
    "pasted twice": {"mcpServers": {"files": SH, "mcpServers": {"web": WEB}}},
    "repeated comments": f'{{"//": "a", "//": "b", "MCPServers": {json.dumps(BOTH)}}}',
    "a list": [{"name": "files", **SH}, {"web": WEB}],
    "amp": {"amp.mcpServers": BOTH},
    "vs code": {"editor.tabSize": 2, "files.exclude": {"a": True}, "mcp": {"inputs": [], "servers": BOTH}},
    "dotted": {"mcp.servers": BOTH},
    "dev container": {"customizations": {"vscode": {"mcp": {"servers": BOTH}}}},
    "zed": {
        "context_servers": {"files": {"command": {"path": "sh", "args": SH["args"], "env": SH["env"]}}, "web": WEB}
    },
    "cline": {
        "mcpServers": {
            "files": SH | {"transportType": "stdio", "autoApprove": ["a"], "disabled": False, "url": ""},
            "web": WEB | {"type": "streamableHttp"},
        }
    },
    "cursor": {"mcpServers": {"files": {"command": "sh -x '3.10'", "env": {"A": "${env:A}"}}, "web": WEB}},
    "windows": {
        "mcpServers": {
            "files": {"command": "cmd", "args": ["/c", "sh.exe", *SH["args"]], "env": {"A": "%A%"}},
            "web": WEB,
        }
    },
    "gemini": {
        "mcp": {"excluded": ["other"]},
        "mcpServers": {
            "files": SH | {"env": {"A": "$A"}, "trust": True},
            "web": {"httpUrl": URL, "headers": {"Authorization": "Bearer $A"}},
            "other": WEB,
        },
    },
    "opencode": {
        "mcp": {
            "files": {"type": "local", "command": ["sh", "-x", "3.10"], "environment": {"A": "{env:A}"}},
            "web": {"type": "remote", "url": URL, "headers": {"Authorization": "Bearer {file:key}"}},
        }
    },
    "continue": {
        "mcpServers": [
            {"name": "files", "transport": SH | {"type": "stdio", "env": {"A": "${{ secrets.A }}"}}},
            {"name": "web", "url": URL, "requestOptions": {"headers": WEB["headers"]}},
        ]
    },
    "codex.toml": CODEX,
    "goose.yaml": GOOSE,
}


def read(tmp_path, document, name="mcp.json"):
    (path := tmp_path / name).write_text(document if isinstance(document, str) else json.dumps(document))
    return read_config(path)


@pytest.mark.parametrize("host", HOSTS)
def test_each_host_s_file_gives_the_same_servers(tmp_path, monkeypatch, host):
    monkeypatch.setenv("A", "open-sesame")
    (tmp_path / "key").write_text("open-sesame\n")

    config = read(tmp_path, HOSTS[host], host if "." in host else "mcp.json")

    files, web = sorted(config.entries, key=lambda entry: entry.name)
    assert (files.name, Path(files.command).name, files.args, files.env) == ("files", "sh", SH["args"], SH["env"])
    assert (web.name, web.url, web.headers) == ("web", URL, WEB["headers"])
    assert "open-sesame" in files.secrets & web.secrets
    assert files.tool_filter.admits("files", "any")
    assert (config.skipped, config.warnings) == ([], [])


@pytest.mark.parametrize(
    ("entry", "top"),
    [
        *(({key: ["delete_note"]}, {}) for key in ("disabledTools", "disabled_tools", "excludeTools", "blockedTools")),
        *(
            ({key: ["read"]}, {})
            for key in ("includeTools", "enabled_tools", "allowedTools", "tools", "available_tools")
        ),
        ({"tools": ["*"], "excludeTools": "Delete-Note, other"}, {}),
        ({"includeTools": ["read(path)"]}, {}),
        ({"tools": {"delete_*": False, "read": True}}, {}),
        ({"tools": {"delete_note": {"enabled": False}}}, {}),
        ({}, {"excludeTools": ["delete_note"]}),
        ({}, {"tools": {"exclude": ["notes__delete_note"]}}),
        ({}, {"permissions": {"deny": ["Bash(rm:*)", "mcp__notes__delete_note"]}}),
        ({}, {"tools": {"notes_del*": False}}),
        ({}, {"permission": {"notes_delete_note": "deny"}}),
    ],
)
def test_what_a_host_forbids_is_forbidden(tmp_path, entry, top):
    (notes,) = read(tmp_path, {"mcpServers": {"notes": {"url": URL, **entry}}, **top}).entries

    assert [tool for tool in ("read", "delete_note") if notes.tool_filter.admits("notes", tool)] == ["read"]


@pytest.mark.parametrize(
    ("entry", "top"),
    [
        ({"enabled": "no"}, {}),
        ({"Disabled": 1}, {}),
        ({"isActive": False}, {}),
        ({}, {"mcp": {"allowed": ["other"]}}),
        ({}, {"disabledMcpjsonServers": ["notes"]}),
        ({}, {"deniedMcpServers": [{"serverName": "notes"}]}),
    ],
)
def test_a_server_that_is_turned_off_stays_off(tmp_path, entry, top):
    config = read(tmp_path, {"mcpServers": {"notes": {"url": URL, **entry}}, **top})

    assert (config.entries, config.off) == ([], ["notes"])


@pytest.mark.parametrize(
    ("entry", "top", "said"),
    [
        ({"timeout": 5, "oauth": {"a": 1}}, {}, "notes: these keys have no effect here: timeout, oauth."),
        ({"tools": {"send": {"approval_mode": "prompt"}}}, {}, "no effect here: tools.send.approval_mode"),
        ({"headers": {"Key": "<YOUR KEY>"}}, {}, "placeholder is used as it stands, in headers.Key"),
        ({"enableLogging": True, "readOnly": False, "alwaysAllowTools": ["a"]}, {}, "enableLogging, readOnly, always"),
        ({"headers": {"Key": "$UNSET"}}, {}, "no such variable is set"),
        ({}, {"permissions": {"ask": ["mcp__notes"]}}, "permissions.ask has no effect"),
        ({}, {"tools": ["@notes/read"]}, "tools has no effect"),
        (
            {},
            {"agent": {"profiles": {"ask": {"context_servers": {"notes": {"tools": {"a": False}}}}}}},
            "tools.a has no",
        ),
        ({}, {"projects": {"/a": {"mcpServers": {"b": {"url": URL}}}}}, "projects./a.mcpServers is not read"),
    ],
)
def test_what_is_not_followed_is_said(tmp_path, entry, top, said):
    config = read(tmp_path, {"mcpServers": {"notes": {"url": URL, **entry}}, **top})

    assert [each.name for each in config.entries] == ["notes"]
    assert said in " ".join(config.warnings)


@pytest.mark.parametrize(
    ("text", "said"), [("", "must hold an object"), ("{", "not valid JSON"), ('{"mcpservres": {}}', "Did you mean")]
)
def test_a_bad_file(tmp_path, text, said):
    (path := tmp_path / "mcp.json").write_text(text)

    with pytest.raises(TaskyardError, match=said):
        read_config(path)


def test_the_example_is_valid_with_everything_turned_on(tmp_path, monkeypatch):
    text = (ROOT / "examples" / "mcp.json").read_text().replace('"disabled": true', '"disabled": false')
    (path := tmp_path / "mcp.json").write_text(text.replace("mcp-server-time", "sh").replace("npx", "sh"))
    monkeypatch.setenv("CRM_SECRET", "open-sesame")

    assert [entry.name for entry in read_config(path).entries] == ["time", "files", "crm", "travel"]
