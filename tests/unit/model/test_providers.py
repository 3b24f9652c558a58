"""Each provider's own SDK, against a server on loopback that speaks its API."""

import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from taskyard.contract.errors import TaskyardError, ToolError
from taskyard.testing import call_tool
from tests.replay import Replay

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated")

KEY = "sk-not-to-be-seen"
PLAN = {"steps": [{"id": "a", "capability": "echo", "input": {"value": {"any": [1]}}}], "last": True}
BRIEF = {"brief": {"request": "Say it back"}}
BEARER = ("authorization", f"Bearer {KEY}")
# The model, what follows the host in its base URL, the path that it asks for, and the header with the key.
PROVIDERS = {
    "openai": ("gpt-4o", "/v1", "/v1/chat/completions", BEARER),
    "azure": ("gpt-4o", "", "/openai/deployments/gpt-4o/chat/completions?api-version=2024-10-21", ("api-key", KEY)),
    "anthropic": ("claude-sonnet-4-5", "", "/v1/messages", BEARER),
    "google": ("gemini-2.5-flash", "", "/v1beta/models/gemini-2.5-flash:generateContent", ("x-goog-api-key", KEY)),
    "groq": ("llama-3.3-70b-versatile", "/openai/v1", "/openai/v1/chat/completions", BEARER),
    "openrouter": ("openai/gpt-4o", "/api/v1", "/api/v1/chat/completions", BEARER),
    "ollama": ("qwen3:8b", "", "/v1/chat/completions", BEARER),
}
each_provider = pytest.mark.parametrize("provider", PROVIDERS)


def chat_completions(body):
    head = {"id": "c", "created": 1, "model": body["model"], "provider": "OpenAI"}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    if body["stream"]:
        head["object"] = "chat.completion.chunk"
        words = [head | {"choices": [{"index": 0, "delta": {"content": word}}]} for word in ("Hello ", "there")]
        end = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
        return [*words, head | end | {"usage": usage, "x_groq": {"id": "c", "usage": usage}}]
    call = {"id": "t", "type": "function", "function": {"name": "plan", "arguments": json.dumps(PLAN)}}
    message = {"role": "assistant"} | ({"tool_calls": [call]} if "tools" in body else {"content": json.dumps(PLAN)})
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}


def messages(body):
    usage = {"input_tokens": 100, "output_tokens": 20}
    message = {"id": "m", "type": "message", "role": "assistant", "model": body["model"], "usage": usage}
    if "tools" not in body:
        start, deltas = {"type": "text", "text": "Hello "}, {"type": "text_delta", "text": "there"}
    elif body.get("stream"):
        start = {"type": "tool_use", "id": "t", "name": "plan", "input": {}}
        deltas = {"type": "input_json_delta", "partial_json": json.dumps(PLAN)}
    else:
        use = {"type": "tool_use", "id": "t", "name": "plan", "input": PLAN}
        return message | {"content": [use], "stop_reason": "tool_use"}
    return [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": deltas},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ]


def generate_content(streamed):
    def part(text, **more):
        usage = {"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120}
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, **more}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "gemini-2.5-flash"}

    if streamed:
        return [part("Hello "), part("there", finishReason="STOP")]
    return part(json.dumps(PLAN), finishReason="STOP")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        if self.server.status != 200:
            reply = {"error": {"code": self.server.status, "message": f"No luck with {KEY}"}}
        elif "/oauth/token" in self.path:
            reply = {"access_token": "exchanged", "token_type": "Bearer", "expires_in": 3600}
        elif "/messages" in self.path:
            reply = messages(body)
        elif "/models/" in self.path:
            reply = generate_content("stream" in self.path)
        else:
            reply = chat_completions(body)
        kind, text = "application/json", json.dumps(reply)
        if self.server.garbage:
            text = self.server.garbage
        elif isinstance(reply, list):
            kind = "text/event-stream"
            text = "".join(
                f"{'event: ' + e['type'] + chr(10) if 'type' in e else ''}data: {json.dumps(e)}\n\n" for e in reply
            )
        self.send_response(self.server.status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.seen, running.status, running.url = [], 200, f"http://127.0.0.1:{running.server_port}"
        running.garbage = None
        threading.Thread(target=running.serve_forever, args=(0.005,), daemon=True).start()
        yield running
        running.shutdown()


def variables(provider, url, key=KEY):
    name, suffix, *_ = PROVIDERS[provider]
    return {
        "TASKYARD_MODEL": f"{provider}:{name}",
        "TASKYARD_MODEL_BASE_URL": url + suffix,
        "TASKYARD_MODEL_API_KEY": key,
        "TASKYARD_MODEL_API_VERSION": "2024-10-21",
    }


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
    server.garbage = garbage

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


async def test_azure_with_no_key_uses_its_identity(configure, server, monkeypatch):
    from azure.core.credentials import AccessToken
    from azure.core.exceptions import ClientAuthenticationError

    class Identity:
        known = True

        def get_token(self, scope, **_):
            if not self.known:
                raise ClientAuthenticationError("Unknown.")
            return AccessToken(f"for {scope}", int(time.time()) + 3600)

    monkeypatch.setattr("azure.identity.DefaultAzureCredential", Identity)
    await call_tool(configure(**variables("azure", server.url, key="")), "model-plan", BRIEF)
    Identity.known = False
    with pytest.raises(ToolError, match="Azure gave no token"):
        await call_tool(configure(), "model-plan", BRIEF)

    (request,) = server.seen
    assert request.headers["authorization"] == "Bearer for https://cognitiveservices.azure.com/.default"


async def test_google_cloud_with_no_key_uses_its_identity(configure, server, monkeypatch):
    from google.oauth2.credentials import Credentials

    monkeypatch.setattr("google.auth.default", lambda **_: (Credentials("identity"), "shop"))
    given = variables("google", server.url, key="") | {"TASKYARD_MODEL": "google-cloud:gemini-2.5-flash"}

    assert await call_tool(configure(**given, GOOGLE_CLOUD_PROJECT="shop"), "model-plan", BRIEF) == PLAN
    assert server.seen[0].headers["authorization"] == "Bearer identity"
    assert "/projects/shop/" in server.seen[0].path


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
        ({"TASKYARD_MODEL": "azure:x", "AZURE_OPENAI_ENDPOINT": "http://127.0.0.1"}, "TASKYARD_MODEL_API_VERSION"),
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
