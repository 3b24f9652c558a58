"""Each provider's own SDK, against a server on loopback that speaks its API."""

import json
import socket
import time

import pytest

from taskyard.contract.errors import TaskyardError, ToolError
from taskyard.testing import call_tool
from taskyard_model.providers import connect
from taskyard_model.settings import ModelSettings
from tests.replay import Replay
from tests.unit.model.wire import BRIEF, KEY, PLAN, PROVIDERS, variables

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated")

each_provider = pytest.mark.parametrize("provider", PROVIDERS)


@each_provider
async def test_a_plan_and_an_answer_are_one_request_each(configure, server, charges, provider):
    *_, path, (header, value) = PROVIDERS[provider]
    agent = configure(**variables(provider, server.url))

    assert await call_tool(agent, "model-plan", BRIEF) == PLAN
    assert await call_tool(agent, "model-answer", BRIEF) == {"text": "Hello there"}

    plan, answer = server.seen
    assert (plan.path, plan.headers[header], answer.headers[header]) == (path, value, value)
    sent = json.dumps(plan.body)
    assert "Say it back" in sent
    assert '"additionalProperties": true' in sent, "A step's input must stay open."
    assert '"strict": true' not in sent
    assert [(usd > 0, tokens) for usd, tokens in charges] == [(provider != "ollama", 120)] * 2


@each_provider
async def test_a_refusal_has_its_code_is_free_and_is_not_retried(configure, server, charges, provider):
    agent = configure(**variables(provider, server.url))
    codes = {401: "unavailable", 404: "tool_failed", 429: "rate_limited", 503: "unavailable", 504: "timeout"}

    for server.status, code in codes.items():
        for tool in ("model-plan", "model-answer"):
            with pytest.raises(ToolError, match=f"HTTP {server.status}") as raised:
                await call_tool(agent, tool, BRIEF)
            assert raised.value.code == code
            assert KEY not in raised.value.message

    assert len(server.seen) == 10
    assert charges == [(0, 0)] * 10


@each_provider
async def test_a_key_and_a_prompt_do_not_follow_a_redirect_to_another_server(configure, provider):
    with Replay() as own, Replay() as other:
        path = PROVIDERS[provider][2].partition("?")[0]
        own.on(path, status=307, headers={"Location": other.url + path})

        with pytest.raises(ToolError, match="307"):
            await call_tool(configure(**variables(provider, own.url)), "model-plan", BRIEF)

    assert (len(own.asked(path)), other.requests) == (1, [])


@pytest.mark.parametrize("garbage", ["{}", "{not json", json.dumps({"choices": [], "created": "x" * 60 + KEY[:-2]})])
async def test_a_reply_of_another_form_is_named_and_not_quoted(configure, server, garbage):
    server.raw = garbage

    with pytest.raises(ToolError) as raised:
        await call_tool(configure(**variables("openai", server.url)), "model-plan", BRIEF)

    assert raised.value.message.endswith("gave a reply that is not in its API's form. Check TASKYARD_MODEL_BASE_URL.")


@each_provider
async def test_a_dead_endpoint_is_unavailable_and_free(configure, charges, provider):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        agent = configure(**variables(provider, f"http://127.0.0.1:{closed.getsockname()[1]}"))
        with pytest.raises(ToolError, match="cannot be reached") as raised:
            await call_tool(agent, "model-plan", BRIEF)

    assert (raised.value.code, charges) == ("unavailable", [(0, 0)])


@pytest.mark.parametrize(
    ("provider", "variable"),
    [
        ("azure", "AZURE_OPENAI_API_KEY"),
        ("anthropic", "ANTHROPIC_API_KEY"),
        ("google", "GEMINI_API_KEY"),
        ("groq", "GROQ_API_KEY"),
        ("openrouter", "OPENROUTER_API_KEY"),
        ("deepseek", "DEEPSEEK_API_KEY"),
    ],
)
async def test_a_provider_s_usual_variable_gives_the_key(configure, server, provider, variable):
    await call_tool(configure(**variables(provider, server.url, key=""), **{variable: KEY}), "model-plan", BRIEF)

    header, value = PROVIDERS[provider][-1]
    assert server.seen[0].headers[header] == value


async def test_a_key_goes_only_where_it_belongs(configure, server):
    agent = configure(**variables("openai", server.url, key=""), OPENAI_API_KEY=KEY)
    await call_tool(agent, "model-plan", BRIEF)
    agent = configure(
        TASKYARD_MODEL_API_KEY=KEY,
        TASKYARD_MODEL_ANSWER="anthropic:claude-haiku-4-5",
        ANTHROPIC_BASE_URL=server.url,
        ANTHROPIC_API_KEY="its-own",
    )
    await call_tool(agent, "model-answer", BRIEF)

    assert [KEY in str(each.headers) for each in server.seen] == [False, False]
    assert server.seen[1].headers["authorization"] == "Bearer its-own"


async def test_azure_takes_the_address_that_its_portal_shows(configure, server):
    path = PROVIDERS["azure"][2]
    await call_tool(configure(**variables("azure", server.url + path)), "model-plan", BRIEF)

    assert server.seen[0].path == path


@pytest.mark.parametrize("version", ["2024-10-21", ""])
async def test_azure_with_no_key_uses_its_identity(configure, server, monkeypatch, version):
    from azure.core.credentials import AccessToken
    from azure.core.exceptions import ClientAuthenticationError

    class Identity:
        known = True

        def get_token(self, scope, **_):
            if not self.known:
                raise ClientAuthenticationError("Unknown.")
            return AccessToken(f"for {scope}", int(time.time()) + 3600)

    monkeypatch.setattr("azure.identity.DefaultAzureCredential", Identity)
    given = variables("azure", server.url, key="") | {"TASKYARD_MODEL_API_VERSION": version}
    await call_tool(configure(**given), "model-plan", BRIEF)
    Identity.known = False
    with pytest.raises(ToolError, match="Azure gave no token"):
        await call_tool(configure(), "model-plan", BRIEF)

    (request,) = server.seen
    assert request.headers["authorization"] == "Bearer for https://cognitiveservices.azure.com/.default"


@pytest.mark.parametrize(
    ("name", "chosen", "location"),
    [("gemini-2.5-flash", "", "us-central1"), ("gemini-3-flash-preview", "", "global"), ("gemini-3-pro", "eu", "eu")],
)
async def test_google_cloud_uses_its_identity_where_the_model_is(
    configure, server, monkeypatch, name, chosen, location
):
    from google.oauth2.credentials import Credentials

    monkeypatch.setattr("google.auth.default", lambda **_: (Credentials("identity"), "shop"))
    given = variables("google", server.url, key="") | {"TASKYARD_MODEL": f"google-cloud:{name}"}
    agent = configure(**given, GOOGLE_CLOUD_PROJECT="shop", GOOGLE_CLOUD_LOCATION=chosen)

    assert await call_tool(agent, "model-plan", BRIEF) == PLAN
    assert server.seen[0].headers["authorization"] == "Bearer identity"
    assert f"/projects/shop/locations/{location}/" in server.seen[0].path


@pytest.mark.parametrize(
    ("model", "suffix", "version", "path"),
    [
        ("azure:o3", "", "", "/openai/v1/chat/completions"),
        ("azure:o3", "/openai/v1/", "2024-10-21", "/openai/v1/chat/completions"),
        ("azure-responses:gpt-5-pro", "", "", "/openai/v1/responses"),
    ],
)
async def test_azure_s_v1_api_needs_no_version(configure, server, model, suffix, version, path):
    given = variables("azure", server.url + suffix) | {"TASKYARD_MODEL": model, "TASKYARD_MODEL_API_VERSION": version}

    assert await call_tool(configure(**given), "model-plan", BRIEF) == PLAN
    assert (server.seen[0].path, server.seen[0].headers["authorization"]) == (path, f"Bearer {KEY}")


@pytest.mark.parametrize(
    ("model", "setting", "limit"),
    [
        ("ollama:qwen3", "", {"max_tokens": 4096}),
        ("deepseek:deepseek-chat", "", {"max_tokens": 4096}),
        ("openai:deepseek-chat", "", {"max_tokens": 4096}),
        ("openai:gpt-5.4-mini", "", {"max_completion_tokens": 4096}),
        ("openai-chat:my-alias", "", {"max_completion_tokens": 4096}),
        ("openai-responses:gpt-5-pro", "", {"max_output_tokens": 4096, "store": False}),
        ("groq:llama-3.3-70b-versatile", "", {"max_tokens": 2048}),
        ("groq:llama-3.3-70b-versatile", "9000", {"max_tokens": 9000}),
    ],
)
async def test_the_longest_reply_goes_in_the_field_that_the_server_reads(configure, server, model, setting, limit):
    agent = configure(**variables("openai", server.url) | {"TASKYARD_MODEL": model}, TASKYARD_MODEL_MAX_TOKENS=setting)

    await call_tool(agent, "model-plan", BRIEF)
    await call_tool(agent, "model-answer", BRIEF)

    for request in server.seen:
        assert {name: value for name, value in request.body.items() if name.startswith(("max_", "store"))} == limit


@pytest.mark.parametrize(
    ("given", "kind", "system"),
    [
        ({}, "OpenAIResponsesModel", "openai"),
        ({"TASKYARD_MODEL_BASE_URL": "https://eu.api.openai.com/v1"}, "OpenAIResponsesModel", "openai"),
        ({"TASKYARD_MODEL": "openai-chat:x"}, "OpenAIChatModel", "openai"),
        ({"OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}, "OpenAIChatModel", "openai"),
        ({"TASKYARD_MODEL_BASE_URL": "https://api.deepseek.com"}, "OpenAIChatModel", "deepseek"),
        ({"TASKYARD_MODEL_BASE_URL": "https://api.groq.com/openai/v1"}, "GroqModel", "groq"),
        ({"TASKYARD_MODEL_BASE_URL": "http://127.0.0.1:11434/v1"}, "OllamaModel", "ollama"),
    ],
)
def test_an_address_chooses_the_api_and_nothing_is_sent(configure, given, kind, system):
    configure(**{"TASKYARD_MODEL": "openai:x", "TASKYARD_MODEL_API_KEY": KEY} | given)

    model = connect(ModelSettings.load().choices["plan"])

    assert (type(model).__name__, model.system) == (kind, system)


async def test_anthropic_exchanges_an_identity_token(configure, server, tmp_path):
    (tmp_path / "token").write_text("identity")
    agent = configure(
        **variables("anthropic", server.url, key=""),
        ANTHROPIC_BASE_URL=server.url,
        ANTHROPIC_CONFIG_DIR=tmp_path,
        ANTHROPIC_IDENTITY_TOKEN_FILE=tmp_path / "token",
        ANTHROPIC_FEDERATION_RULE_ID="rule",
        ANTHROPIC_ORGANIZATION_ID="organization",
    )
    await call_tool(agent, "model-plan", BRIEF)

    exchange, request = server.seen
    assert (exchange.body["assertion"], request.headers["authorization"]) == ("identity", "Bearer exchanged")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"TASKYARD_MODEL": " "}, "TASKYARD_MODEL is not set"),
        ({"TASKYARD_MODEL": "gpt-4o"}, "Give provider:name"),
        ({"TASKYARD_MODEL": "antropic:x"}, "Did you mean 'anthropic'"),
        ({"TASKYARD_MODEL": "openai:x"}, "Set OPENAI_API_KEY"),
        ({"TASKYARD_MODEL": "Gemini: x"}, "Set GOOGLE_API_KEY"),
        ({"TASKYARD_MODEL": "google-cloud:x"}, "GOOGLE_CLOUD_PROJECT"),
        ({"TASKYARD_MODEL": "azure:x"}, "AZURE_OPENAI_ENDPOINT"),
        ({"TASKYARD_MODEL_REVIEW": "small"}, "TASKYARD_MODEL_REVIEW is 'small'"),
        ({"TASKYARD_MODEL_BASE_URL": "localhost:11434"}, "TASKYARD_MODEL_BASE_URL must be"),
        ({"TASKYARD_MODEL_BASE_URL": "http://localhost:port"}, "TASKYARD_MODEL_BASE_URL must be"),
        ({"TASKYARD_MODEL_API_KEY": "two\nlines"}, "holds a line break"),
        ({"TASKYARD_MODEL_MAX_TOKENS": "0"}, "TASKYARD_MODEL_MAX_TOKENS is '0'"),
        ({"TASKYARD_SYSTEM_PROMPT": "Be brief"}, "TASKYARD_SYSTEM_PROMPT must name a text file"),
    ],
)
def test_a_bad_setting_fails_at_start(configure, given, message):
    with pytest.raises(TaskyardError, match=message):
        configure(**{"TASKYARD_MODEL": "ollama:x"} | given)
