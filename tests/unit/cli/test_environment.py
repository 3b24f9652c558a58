"""Which variables each process of a local mesh gets."""

import re

import pytest

from taskyard.config.environment import NO_DOTENV, read_dotenv
from taskyard_cli.local.environment import BUILT_IN, server_environment, service_environment
from tests.mesh import PROVIDERS, ROOT

OWNERS = {
    "AWS_SECRET_ACCESS_KEY": set(),
    "GITHUB_TOKEN": set(),
    "OPENAI_API_KEY": {"model-agent"},
    "TASKYARD_MODEL_API_KEY": {"model-agent"},
    "FINNHUB_API_KEY": {"finance-agent"},
    "TASKYARD_GITHUB_TOKEN": {"websearch-agent"},
    "TASKYARD_SEARXNG_URL": {"websearch-agent"},
    "TASKYARD_AUDIT_DATABASE": {"auditor"},
    "PGPASSWORD": {"auditor"},
    "TASKYARD_OIDC_CLIENT_SECRET": {"gateway"},
    "TASKYARD_GATEWAY_TOKEN": {"gateway"},
    "TASKYARD_LEASE_SECONDS": BUILT_IN,
    "https_proxy": BUILT_IN,
}
SETTINGS = {
    "gateway": "taskyard_gateway.settings.GatewaySettings",
    "model-agent": "taskyard_model.settings.ModelSettings",
    "bridge-agent": "taskyard_bridge.agent.BridgeSettings",
    "knowledge-agent": "taskyard_knowledge.agent.KnowledgeSettings",
    "websearch-agent": "taskyard_websearch.agent.WebSearchSettings",
}


def getting(name, **others):
    return {service for service in BUILT_IN if name in service_environment([service], {name: "x", **others})}


@pytest.mark.parametrize("name", OWNERS)
def test_a_variable_goes_only_to_the_services_that_read_it(name):
    assert getting(name) == OWNERS[name]
    assert server_environment({name: "x", "PATH": "/bin"}) == {"PATH": "/bin"}


def test_the_bridge_alone_gets_what_its_file_names(tmp_path):
    (file := tmp_path / "mcp.json").write_text('{"a": "${ONE} ${env:TWO} ${THREE:-3} ${input:api-key} FOUR"}')
    for name in ("ONE", "TWO", "THREE", "API_KEY"):
        assert getting(name, TASKYARD_MCP_CONFIG=str(file)) == {"bridge-agent"}
    assert getting("FOUR", TASKYARD_MCP_CONFIG=str(file)) == set()


@pytest.mark.parametrize(
    "text",
    [
        '{"env": {"A": "$ONE", "B": "%TWO%", "FOUR": "4"}}',
        '{"a": "{env:ONE} ${{ secrets.TWO }}"}',
        'env_vars = [\n"ONE",\n]\nbearer_token_env_var = "TWO"\nargs = ["FOUR"]',
        'env_http_headers = {A = "ONE"}\n[a.env_http_headers]\nB = "TWO"\n[b]\nc = "FOUR"',
        "env_keys:\n  - ONE\n  - TWO\nname: FOUR",
    ],
)
def test_the_bridge_gets_what_its_file_names_as_other_hosts_do(tmp_path, text):
    (file := tmp_path / "config").write_text(text)

    got = [getting(name, TASKYARD_MCP_CONFIG=str(file)) for name in ("ONE", "TWO", "FOUR")]

    assert got == [{"bridge-agent"}, {"bridge-agent"}, set()]


def test_an_added_agent_gets_all_but_the_mesh_s_own_secrets():
    kept = service_environment(["stock-agent"], dict.fromkeys(OWNERS, "x"))
    assert OWNERS.keys() - kept == {"TASKYARD_AUDIT_DATABASE", "TASKYARD_OIDC_CLIENT_SECRET", "TASKYARD_GATEWAY_TOKEN"}


def test_a_process_does_not_read_in_dotenv_what_was_kept_from_it(tmp_path, monkeypatch):
    (file := tmp_path / ".env").write_text("AWS_SECRET_ACCESS_KEY=x\n")
    assert read_dotenv(file)
    monkeypatch.setenv(NO_DOTENV, service_environment(["planner"], {})[NO_DOTENV])
    assert read_dotenv(file) == {}


@pytest.mark.parametrize("service", sorted(BUILT_IN))
def test_a_service_gets_every_variable_that_its_code_reads(service):
    source = "".join(path.read_text() for path in (ROOT / "services" / service).rglob("*.py"))
    calls = re.findall(r"(?:environ\.get|setting|api_key|_key)\(([^()]*)\)", source)
    names = {name for call in calls for name in re.findall(r'"([A-Z][A-Z_]+)"', call)}
    names |= {f"TASKYARD_{key}_{what}" for key in PROVIDERS if f'"{key}"' in source for what in ("URL", "RATE_LIMIT")}
    if service in SETTINGS:
        module, _, name = SETTINGS[service].rpartition(".")
        names |= getattr(pytest.importorskip(module), name).variables() - {"TASKYARD_AUDIT_DATABASE"}
    assert (service in SETTINGS) == bool(re.search(r"class \w+\((Environment)?Settings\)", source))
    assert [name for name in names if service not in getting(name)] == []
