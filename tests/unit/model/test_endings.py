"""Replies that did not end properly, or that hold more than was asked for, from every provider."""

import json

import pytest

from taskyard.agent.context import Context
from taskyard.contract.errors import ToolError
from taskyard.testing import call_tool
from tests.unit.model.wire import BRIEF, KEY, PLAN, PROVIDERS, Says, variables

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated")

ROLES = ("plan", "review", "answer")
BARE = json.dumps(PLAN)


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture
def streamed(monkeypatch):
    pieces = []

    async def stream(_, text):
        pieces.append(text)

    monkeypatch.setattr(Context, "stream", stream)
    return pieces


async def failure(agent, role, brief=BRIEF):
    with pytest.raises(ToolError) as raised:
        await call_tool(agent, f"model-{role}", brief)
    return raised.value


async def test_a_reply_that_did_not_end_properly_is_not_used(configure, server, charges, provider):
    agent = configure(**variables(provider, server.url))

    server.says = Says("Six weeks have 4", end=None)
    error = await failure(agent, "answer")
    assert (error.code, "broke off" in error.message, charges) == ("unavailable", True, [])

    server.says = Says(BARE, end="other")
    for role in ROLES:
        assert "did not finish its reply" in (await failure(agent, role)).message

    server.says = Says("Let me look that up.", calls="search")
    assert "did not finish its reply" in (await failure(agent, "answer")).message

    server.says = Says("Six weeks have 4", end="length")
    assert "4…\n\nThe answer was cut at" in (await call_tool(agent, "model-answer", BRIEF))["text"]


async def test_a_refusal_or_a_filter_is_one_call_and_is_named(configure, server, charges, provider):
    agent = configure(**variables(provider, server.url))
    # Groq's API has no field for a refusal.
    cases = [Says(end="filter"), Says(BARE, end="filter"), Says("Not that.", end="refusal")][: 2 + (provider != "groq")]

    for server.says in cases:
        for role in ROLES:
            error = await failure(agent, role)
            assert (error.code, "refused, or its provider's content filter did" in error.message) == (
                "tool_failed",
                True,
            )

    assert ("Not that" in error.message) == (provider not in ("groq", "google", "anthropic"))
    assert [tokens for _, tokens in charges] == [120] * len(server.seen) == [120] * 3 * len(cases)


async def test_reasoning_with_only_its_closing_tag_is_dropped(configure, server, streamed, provider):
    agent = configure(**variables(provider, server.url))
    server.says = Says("Is it 40? No.\n</think>\n\nIt is 42.")

    assert await call_tool(agent, "model-answer", BRIEF) == {"text": "It is 42."}
    streamed.clear()
    assert await call_tool(agent, "model-answer", BRIEF) == {"text": "It is 42."}
    assert ("".join(streamed), len(streamed) > 1) == ("It is 42.", True)

    server.says = Says("Is it 40? Or", end="length")
    assert "wrote nothing within" in (await failure(agent, "answer")).message

    server.says = Says(f'Perhaps {{"steps": []}}, or {{"steps": [ no.</think>{BARE}')
    assert await call_tool(agent, "model-plan", BRIEF) == PLAN


async def test_a_reasoning_model_s_first_answer_streams_no_reasoning(configure, server, streamed):
    agent = configure(**variables("openai", server.url) | {"TASKYARD_MODEL": "openai:DeepSeek-R1-Distill"})
    server.says = Says("Is it 40? No.</think>It is 42.")

    await call_tool(agent, "model-answer", BRIEF)

    assert "".join(streamed) == "It is 42."


async def test_an_answer_may_quote_the_tag(configure, server):
    server.says = Says("Reasoning ends at `</think>`, if at all.")

    assert await call_tool(configure(**variables("openai", server.url)), "model-answer", BRIEF) == {
        "text": server.says.text
    }


async def test_tags_mark_reasoning_around_a_plan_and_are_text_inside_it(configure, server, provider):
    agent = configure(**variables(provider, server.url))

    for value in ("a<think>b", "a<think>b</think>c"):
        plan = {"steps": [{"capability": "echo", "input": {"value": value}}]}
        server.says = Says(f'<think>Perhaps {{"steps": []}}</think>{json.dumps(plan)}')
        assert await call_tool(agent, "model-plan", BRIEF) == plan

    server.says = Says('<think>Perhaps {"steps": []}')
    assert "reasoning never ends" in (await call_tool(agent, "model-plan", BRIEF))["invalid"]


async def test_only_a_call_of_the_plan_is_a_plan(configure, server, provider):
    agent = configure(**variables(provider, server.url))

    server.says = Says(BARE, calls="calculator")
    assert "it calls 'calculator'" in (await call_tool(agent, "model-plan", BRIEF))["invalid"]
    assert "it calls 'calculator'" in (await failure(agent, "review")).message

    for server.says in (Says("Here it is.", calls="plan"), Says(f"Here it is. {BARE}"), Says(f"```json {BARE}```")):
        assert await call_tool(agent, "model-plan", BRIEF) == PLAN


@pytest.mark.parametrize(
    ("provider", "words", "read", "lost"),
    [
        ("ollama", 6000, 4096, True),
        ("ollama", 6000, 2050, True),
        ("ollama", 6000, 3000, True),
        ("ollama", 4000, 4096, True),
        ("ollama", 6000, 6500, False),
        ("ollama", 3000, 4096, False),
        ("openai", 6000, 4096, True),
        ("openai", 6000, 3000, False),
    ],
)
async def test_a_prompt_that_was_cut_to_fit_fails_with_the_remedy(configure, server, provider, words, read, lost):
    agent = configure(**variables(provider, server.url))
    brief = {"brief": {"request": "word " * words}}
    server.says = Says(json.dumps(PLAN | {"verdict": "accept"}), read=read)

    for role in ROLES:
        if lost:
            assert f"read only {read:,} tokens" in (message := (await failure(agent, role, brief)).message)
            assert "OLLAMA_CONTEXT_LENGTH" in message
        else:
            assert "invalid" not in await call_tool(agent, f"model-{role}", brief)


@pytest.mark.parametrize(
    ("provider", "status", "error", "code", "cause"),
    [
        ("azure", 400, {"code": "content_filter", "message": "Filtered."}, "tool_failed", "content filter"),
        ("openrouter", 403, {"message": "Flagged", "metadata": {"reasons": ["hate"]}}, "tool_failed", "Flagged"),
        ("openrouter", 403, {"message": f"A guardrail stopped {KEY}"}, "unavailable", "A guardrail stopped"),
        ("openai", 429, {"code": "insufficient_quota", "message": "No quota."}, "unavailable", "No quota"),
        ("groq", 413, {"message": "Too large on tokens per minute (TPM)"}, "tool_failed", "TASKYARD_MODEL_MAX_TOKENS"),
        ("azure", 400, {"message": "Enabled only for api versions 2025-03-01"}, "tool_failed", "Azure's v1 API"),
        ("openai", 404, {"message": "Only supported in v1/responses"}, "tool_failed", "openai-responses:NAME"),
    ],
)
async def test_an_http_error_gives_its_real_cause(configure, server, provider, status, error, code, cause):
    agent = configure(**variables(provider, server.url))
    server.status, server.raw = status, json.dumps({"error": error})

    for role in ROLES:
        raised = await failure(agent, role)
        assert (raised.code, cause in raised.message, KEY in raised.message) == (code, True, False), raised.message


async def test_a_reply_with_no_choice_fails_at_once(configure, server):
    server.raw = json.dumps({"id": "c", "created": 1, "model": "m", "object": "chat.completion", "choices": []})

    assert "gave an empty reply" in (await failure(configure(**variables("openai", server.url)), "plan")).message


async def test_groq_s_refusal_of_a_call_that_missed_the_schema_is_read(configure, server):
    generation = json.dumps({"name": "plan", "arguments": PLAN | {"remark": "easy"}})
    error = {
        "message": "m",
        "type": "invalid_request_error",
        "code": "tool_use_failed",
        "failed_generation": generation,
    }
    server.status, server.raw = 400, json.dumps({"error": error})

    assert await call_tool(configure(**variables("groq", server.url)), "model-plan", BRIEF) == PLAN


async def test_another_word_for_stop_is_a_proper_end(configure, server):
    server.says = Says("It is 42.", end="eos")

    assert await call_tool(configure(**variables("openai", server.url)), "model-answer", BRIEF) == {"text": "It is 42."}
