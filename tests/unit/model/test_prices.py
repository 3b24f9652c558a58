"""What model-agent says that a call can cost. Building it sends nothing."""

from random import Random

import msgspec
import pytest

from taskyard import Context
from taskyard.contract.errors import TaskyardError, ToolError
from taskyard.contract.messages import encode
from taskyard.contract.messages.prompt import Exchange, Observation, Offer, Prompt, SkillOffer
from taskyard.contract.metering import Rate
from taskyard.contract.result import Spent
from taskyard.contract.task import Budget
from taskyard.journal.facts import Account
from taskyard_planner.engine.budget import Charge, Ledger, metered

HOSTED = "https://models.invalid/v1"


def meter(agent, role="plan"):
    return agent.tools[f"model-{role}"].manifest.meter


def settings(model, url):
    return {"TASKYARD_MODEL": model, "TASKYARD_MODEL_BASE_URL": url, "TASKYARD_MODEL_API_KEY": "unused"}


@pytest.mark.parametrize(
    ("model", "url", "rates"),
    [
        ("openai:gpt-4o", HOSTED, [Rate(2.5, 10)]),
        ("anthropic:claude-sonnet-4-5", HOSTED, [Rate(3, 15), Rate(6, 22.5, 200_000)]),
        ("openai:unlisted", HOSTED, [Rate(150, 600)]),
        ("azure:my-deployment", HOSTED, [Rate(150, 600)]),
        ("anthropic:unlisted", HOSTED, [Rate(15, 75)]),
        ("google:unlisted", HOSTED, [Rate(15, 75)]),
        ("groq:unlisted", HOSTED, [Rate(1, 4)]),
        ("openrouter:maker/unlisted", HOSTED, [Rate(150, 600)]),
        ("ollama:unlisted", HOSTED, [Rate(150, 600)]),
        ("openai:unlisted", "http://localhost.invalid/v1", [Rate(150, 600)]),
        ("openai:unlisted", "http://localhost:9/v1", [Rate(0, 0)]),
        ("openai:unlisted", "http://[::1]:9/v1", [Rate(0, 0)]),
        ("ollama:unlisted", "http://127.0.0.1:9", [Rate(0, 0)]),
    ],
)
def test_a_model_has_its_own_price_or_its_provider_s_highest_or_none(configure, model, url, rates):
    assert meter(configure(**settings(model, url), TASKYARD_MODEL_API_VERSION="2024-10-21")).rates == rates


def test_the_setting_prices_each_model_and_outranks_the_table(configure, model):
    agent = configure(
        **model.env,
        TASKYARD_MODEL_ANSWER="openai:gpt-4o",
        TASKYARD_MODEL_PRICES="scripted=0.25/2, openai:gpt-4o = 0/0,",
    )

    assert (meter(agent).rates, meter(agent, "answer").rates) == ([Rate(0.25, 2)], [Rate(0, 0)])


@pytest.mark.parametrize(
    ("prices", "message"),
    [
        *((bad, "Give NAME=IN/OUT") for bad in ("1/2", "scripted=1", "scripted=-1/2", "scripted=nan/1")),
        ("scriptd=1/2", "Did you mean 'scripted'"),
    ],
)
def test_a_bad_price_fails_at_start(configure, model, prices, message):
    with pytest.raises(TaskyardError, match=message):
        configure(**model.env, TASKYARD_MODEL_PRICES=prices)


async def call(agent, role, given, reserved):
    tool = agent.tools[f"model-{role}"]
    names = dict.fromkeys(("caller", "task_id", "step", "idempotency_key"), "x")
    await tool(given)(Context(state=None, attempt=1, _run=None, reserved=reserved, **names))


def any_brief(random):
    def text():
        return "".join(
            random.choices(["word ", "<", '"', "\n", "é", "東", "7", "{", "\\"], k=random.choice([0, 3, 90]))
        )

    def some(make):
        return [make() for _ in range(random.choice([0, 1, 100]))]

    return Prompt(
        request=text(),
        history=some(lambda: Exchange(text(), text())),
        skills=some(lambda: SkillOffer(id="s", description="d", examples=random.choice([[], [text()]]))),
        tools=some(lambda: Offer(capability="c", description=text())),
        observations=some(lambda: Observation(id="a", capability="c", input=text(), output=text())),
        criteria=some(text),
        feedback=text(),
    )


async def test_what_the_planner_reserves_covers_the_prompt_and_the_longest_reply(configure, model):
    agent = configure(**model.env, TASKYARD_MODEL_PRICES="scripted=1.1/7", TASKYARD_MODEL_MAX_TOKENS=48)
    account = Account("top", Budget(usd=5))
    for seed in range(40):
        random = Random(seed)
        role = random.choice(["plan", "review", "answer"])
        given = {"brief": msgspec.to_builtins(any_brief(random))}
        model.add({"verdict": "accept"})

        charge = metered(Charge([account], "attempt", Spent()), meter(agent, role), encode(given))
        await call(agent, role, given, Ledger().grant(charge))

        assert model.requests[-1]["max_tokens"] == 48, seed


async def test_a_prompt_beyond_its_reservation_is_not_sent_and_is_free(configure, model, charges):
    with pytest.raises(ToolError, match="no room for a reply") as raised:
        await call(configure(**model.env), "plan", {"brief": {"request": "word " * 2000}}, Spent(tokens=2000))

    assert (raised.value.code, model.requests, charges) == ("over_budget", [], [(0, 0)])
