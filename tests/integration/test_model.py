"""A model plans, reviews and answers on a secure mesh. The model is scripted, and everything else is real."""

import asyncio
import json
import threading
from collections import deque

import pytest

from taskyard import Agent, TaskyardError
from taskyard.contract import subjects
from taskyard.testing import ScriptedModel
from taskyard_skills import offering, skill_files
from tests.agents.office import PLANTED, TOKEN
from tests.mesh import ROOT, Mesh, eventually
from tests.probing import all_events, codes, kinds, new_id, plan, step

POLICY = """
callers:
  alice: {scopes: ["model:*", "office:*", "calc:*", "skill:*"]}
  reader: {scopes: ["model:*", "office:read"]}
  informed: {scopes: ["model:*", "notes:read"]}
  plain: {scopes: ["calc:*"]}
operators: [ops]
"""
SKILLS = {
    "style.md": "---\ndescription: House style.\n---\nWrite ${plainly}, with <no> *frills*.\n",
    "vault/SKILL.md": "---\nname: vault\ndescription: Gold.\ntools: [open-vault]\n---\nCount it twice.\n",
    "files.md": "---\ndescription: Files.\nartifact: export\n---\nHand it over.\n",
    "charts.md": "---\ndescription: Charts.\nartifact: chart\n---\nDraw it.\n",
}
SUM = "What is 6 * 7?"
ACCEPT = {"verdict": "accept", "reason": "Fine."}
DONE = {"steps": [], "last": True}
DECLINE = {"capability": ""}
SIMPLE = "Have a peek at the value Zanzibar"
BY_RULES = "rules made the plan"


class Script:
    """One test's replies, and the prompts that they answered."""

    def __init__(self):
        self.replies = deque()
        self.prompts = []

    def __call__(self, *replies):
        self.replies.extend(replies)

    def reply(self, body):
        self.prompts.append("\n".join(message["content"] for message in body["messages"]))
        reply = self.replies.popleft()
        return reply() if callable(reply) else reply


class Gate:
    """A reply that the model holds back until `open` is set."""

    def __init__(self, reply):
        self.reached, self.open, self._reply = threading.Event(), threading.Event(), reply

    def __call__(self):
        self.reached.set()
        self.open.wait(60)
        return self._reply


@pytest.fixture(scope="module")
def script():
    return Script()


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, script):
    folder = tmp_path_factory.mktemp("model")
    (folder / "policy.yaml").write_text(POLICY)
    for name, text in SKILLS.items():
        (folder / "skills" / name).parent.mkdir(exist_ok=True)
        (folder / "skills" / name).write_text(text)
    with ScriptedModel(otherwise=script.reply) as scripted:
        env = {
            "TASKYARD_EMBEDDINGS": "off",
            "TASKYARD_LEASE_SECONDS": "3",
            **scripted.env,
            "TASKYARD_MODEL": "openai:gpt-4o-mini",  # It has a price.
            "TASKYARD_POLICY": str(folder / "policy.yaml"),
            "TASKYARD_SKILLS": str(folder / "skills"),
            "TASKYARD_CONTEXT_TOOLS": "notes",
            "TASKYARD_COOL_SECONDS": "0.01",
            "TASKYARD_MAX_MODEL_ROUNDS": "5",
        }
        with Mesh(folder, env, secure=True) as running:
            for name in ("model-agent", "office", "stranger"):
                running.admit("agent", name)
            rest = running.serve("router", "scoper", "utility-agent", ROOT / "tests/agents/office.py", wait=False)
            running.serve_each("planner", "model-agent")
            rest.wait_for_log(lambda log: log.count("serving ") == 5)
            yield running


@pytest.fixture
def model(mesh, script):
    script.replies.clear()
    script.prompts.clear()
    yield script
    assert not script.replies, "the model was asked less than the test expected"


def task(text="Look into it", **options):
    return {"text": text, "planner": "model", **options}


def propose(*steps, last=True, **more):
    return {"steps": list(steps), "last": last, **more}


def data_of(events, kind):
    return [event["data"] for event in events if event["type"] == f"taskyard.{kind}"]


async def as_caller(mesh, name, asked):
    async with mesh.client(name) as client:
        return await client.ask(asked)


def offered(prompt):
    return {json.loads(line)["capability"] for line in prompt.splitlines() if line.startswith('{"capability"')}


async def test_the_model_sees_what_its_steps_found_and_adds_more(model, alice):
    first, second = step("a", "peek", value="first-find"), step("b", "peek", value="${a.seen}!")
    model(propose(first, last=False), propose(second), ACCEPT, "All found.")

    result = await alice.ask(task())

    assert (result.status, result.answer, result.warnings) == ("completed", "All found.", [])
    assert {name: each.output for name, each in result.results.items()} == {
        "a": {"seen": "first-find"},
        "b": {"seen": "first-find!"},
    }
    assert ["first-find" in prompt for prompt in model.prompts] == [False, True, True, True]
    events = await all_events(alice, result.task_id)
    assert [each.get("role") for each in data_of(events, "plan")] == ["plan", None, "plan", None, "review", "answer"]
    charges = [each["spent"] for each in data_of(events, "observe") if each["tool"].startswith("model-")]
    assert [charge["tokens"] for charge in charges] == [120] * 4
    assert (result.spent.tokens, result.spent.steps) == (480, 6)
    assert 0 < result.spent.usd == pytest.approx(sum(charge["usd"] for charge in charges))


async def test_the_model_branches_and_loops_and_is_told_what_came_of_it(model, alice):
    found = step("a", "peek", value=[{"n": 1}, {"n": 2}, {"n": 3}])
    each = step("b", "peek", value="${item.n}") | {"for_each": "${a.seen}", "if": "item.n >= 2", "max_parallel": 1}
    unneeded = step("c", "peek") | {"if": "size(b.items) == 0"}
    model(propose(found, each | {"if": "item.n >="}), propose(found, each, unneeded), ACCEPT, "Two of them.")

    result = await alice.ask(task())

    assert (result.status, result.results["c"].outcome) == ("completed", "not_taken")
    assert result.results["b"].output == {"items": [{"seen": 2}, {"seen": 3}]}
    assert '"for_each": "${a.orders}"' in model.prompts[0]
    assert "steps[1].if: The condition is not valid" in model.prompts[1]
    assert "items: 3 in the list: 1 not taken, 2 succeeded." in model.prompts[2]
    assert "not_taken: Its condition is false: size(b.items) == 0" in model.prompts[2]


async def test_only_what_the_caller_may_use_is_offered(mesh, model, alice):
    model(*[DONE, "Nothing to do."] * 3)

    await alice.ask(task())
    await as_caller(mesh, "reader", task())
    await alice.ask(task(scopes=["model:*", "calc:*"]))

    full, reading, narrowed = map(offered, model.prompts[::2])
    assert {"peek", "shred-files", "calculator"} <= full
    assert full - reading == {"shred-files", "calculator"}
    assert narrowed == {"calculator"}
    assert ["Write ${plainly}, with <no> *frills*." in prompt for prompt in model.prompts[::2]] == [True, False, False]


async def test_a_stranger_can_be_neither_the_model_nor_a_skill(model, alice):
    model(propose(step("a", "model-plan", brief={})), DONE, "Hello.")

    result = await alice.ask(task())

    assert (result.answer, result.plan) == ("Hello.", [])
    assert result.warnings == ["No tool ran, so the answer is the model's own."]
    assert {each["agent"] for each in data_of(await all_events(alice, result.task_id), "dispatch")} == {"model-agent"}
    assert PLANTED not in "".join(model.prompts)


async def test_an_invalid_plan_goes_back_twice_and_then_rules_take_over(model, alice):
    model("I would rather chat.", propose(step("a", "find-pages", words="x")), propose(step("a", "nonsense")))

    result = await alice.ask(task(SUM))

    assert (result.status, "42" in result.answer) == ("completed", True)
    assert "not a plan" in model.prompts[1]
    assert "find-pages needs the input 'query'" in model.prompts[2]
    assert BY_RULES in result.warnings[0]
    assert "3 invalid plans" in result.warnings[0]


async def test_a_sure_request_costs_no_call_unless_it_asks(mesh, model, alice):
    model(DONE, "Forty-two.", DECLINE, DONE, "Hm.")

    for asked in (SUM, {"text": "Ponder the meaning of 6 * 7 in poetry", "planner": "rules"}):
        assert (await alice.ask(asked)).spent.tokens == 0
    assert "lacks the scope model:read" in (await as_caller(mesh, "plain", task(SUM))).warnings[-1]
    assert model.prompts == []
    assert (await alice.ask(task(SUM))).answer == "Forty-two."
    assert (await alice.ask("Ponder the meaning of life")).answer == "Hm."


async def test_the_reviewer_has_it_done_again_under_the_first_criteria(model, alice):
    model(propose(step("a", "peek"), criteria=["A high bar"]), {"verdict": "retry", "reason": "Too thin."})
    model(propose(step("b", "peek"), criteria=["Anything goes"]), ACCEPT, "Better.")

    result = await alice.ask(task())

    assert (result.status, codes(result)) == ("completed", {"a": "ok", "b": "ok"})
    assert "Too thin." in model.prompts[2]
    assert all("A high bar" in prompt and "Anything goes" not in prompt for prompt in model.prompts[1:])


@pytest.mark.parametrize("approved", [True, False])
async def test_the_reviewer_leaves_it_to_an_operator(model, alice, ops, approved):
    model(propose(step("a", "peek")), {"verdict": "escalate", "reason": "Looks odd."}, *["Checked."] * approved)

    waiting = await alice.ask(task())
    (approval,) = waiting.approvals
    with pytest.raises(TaskyardError):
        await alice.approve(waiting.task_id, approval.step)
    await ops.approve(waiting.task_id, approval.step, approved=approved, owner="alice")
    result = await alice.wait(waiting.task_id)

    assert (waiting.status, approval.input["reason"]) == ("waiting", "Looks odd.")
    if approved:
        assert (result.status, result.answer) == ("completed", "Checked.")
    else:
        assert (result.status, result.error.code, "ops refused" in result.answer) == ("partial", "denied", True)


async def test_a_failed_review_or_answer_is_a_warning(model, alice):
    model(propose(step("a", "peek", value="still here")), "Lovely!", 500)

    result = await alice.ask(task())

    assert (result.status, "still here" in result.answer) == ("completed", True)
    assert [warning.split(".")[0] for warning in result.warnings] == [
        "The results were not reviewed",
        "The model did not write the answer",
    ]


async def test_the_answer_streams_and_is_journaled_once(mesh, model, alice):
    words, task_id = " ".join(f"wörd{number}" for number in range(200)), new_id()
    model(DONE, words)
    plain = await mesh.connect("alice")
    raw = await plain.subscribe(subjects.text("alice", task_id))
    await plain.flush()
    await plain.flush()

    async with alice.text(task_id) as stream:
        await alice.submit(task(), task_id=task_id)
        pieces = [piece async for piece in stream]

    offsets = [int((await raw.next_msg(10)).headers[subjects.OFFSET]) for _ in pieces]
    await plain.close()
    assert "".join(pieces) == words == (await alice.get(task_id)).answer
    assert offsets == [len("".join(pieces[:count])) for count in range(len(pieces))]
    assert len(await all_events(alice, task_id)) < 20 < len(pieces)


@pytest.mark.parametrize(("status", "cause"), [(401, "refused the key"), (429, "HTTP 429")])
async def test_rules_plan_when_the_provider_refuses(model, alice, status, cause):
    model(status)

    result = await alice.ask(task(SUM))

    assert (result.status, "42" in result.answer, result.spent.tokens) == ("completed", True, 0)
    assert BY_RULES in result.warnings[0]
    assert cause in result.warnings[0]


async def test_rules_do_not_start_again_what_the_model_began(model, alice):
    model(propose(step("a", "peek"), last=False, criteria=["A high bar"]), 500)
    model(DONE, ACCEPT, "Finished now.")

    result = await alice.ask(task(SUM))
    again = await alice.ask({"retry_of": result.task_id})

    assert (result.status, result.error.code, codes(result)) == ("partial", "unavailable", {"a": "ok"})
    assert (again.status, again.answer, codes(again)) == ("completed", "Finished now.", {"a": "ok"})
    assert "peek" not in [each["tool"] for each in data_of(await all_events(alice, again.task_id), "dispatch")]
    assert "A high bar" in model.prompts[3]


async def test_a_retry_by_rules_asks_no_model_and_says_that_the_plan_may_not_be_whole(model, alice):
    model(propose(step("a", "peek"), last=False), 500)
    result = await alice.ask(task(SUM))
    asked = len(model.prompts)

    again = await alice.ask({"retry_of": result.task_id, "planner": "rules"})

    assert (codes(again), again.spent.tokens, len(model.prompts)) == ({"a": "ok"}, 0, asked)
    assert "may not be all that was asked" in " ".join(again.warnings)


async def test_a_rerun_has_the_model_choose_its_later_rounds_anew(model, alice):
    model(propose(step("a", "peek", value=1), last=False), propose(step("b", "peek", value=11)), ACCEPT, "It is 11.")
    first = await alice.ask(task(SUM))
    model(propose(step("b", "peek", value=12)), ACCEPT, "It is 12.")

    both = await alice.retry(first.task_id, set={"a": {"value": 2}, "b": {"value": 3}})
    unaided = await alice.ask({"retry_of": first.task_id, "from": "a", "scopes": ["office:*"]})
    again = await alice.retry(first.task_id, set={"a": {"value": 2}})

    assert "The model chose 'b' after 'a'" in both.error.message
    assert (unaided.status, "choose them anew" in unaided.error.message) == ("failed", True)
    assert (again.answer, again.output("a"), again.output("b")) == ("It is 12.", {"seen": 2}, {"seen": 12})
    assert "replace what I asked above: a.value." in model.prompts[4]


async def test_a_thread_keeps_a_trimmed_history_for_its_caller(mesh, model, alice):
    thread = new_id()
    for number in range(9):
        await alice.ask({"text": f"What is {number} + 1000?", "thread_id": thread})
    model(DONE, "x" * 5000, DONE, "Yes.", DONE, "No.")

    for _ in range(2):
        await alice.ask(task(thread_id=thread))
    await as_caller(mesh, "reader", task(thread_id=thread))

    first, second, others = model.prompts[::2]
    assert [f"What is {number} + 1000?" in first for number in range(9)] == [False] + [True] * 8
    assert "x" * 1500 in second
    assert "x" * 1501 not in second
    assert "+ 1000?" not in others


async def test_the_reply_to_a_model_s_question_goes_to_the_model(model, alice):
    thread = new_id()
    model({"steps": [], "question": "Which sum is on the card?"}, DONE, "Noted.")

    asked = await alice.ask(task(thread_id=thread))
    result = await alice.ask({"text": SUM, "thread_id": thread})

    assert (asked.status, result.answer) == ("needs_input", "Noted.")
    assert "Which sum is on the card?" in model.prompts[1]


@pytest.mark.parametrize(
    ("budget", "capability", "calls", "limit"),
    [
        ({}, "peek", 5, "TASKYARD_MAX_MODEL_ROUNDS"),
        ({"steps": 4}, "peek", 2, "budget.steps"),
        ({"tokens": 20_500}, "wordy-peek", 2, "budget.tokens"),
        ({"usd": 0.2002}, "paid-peek", 2, "budget.usd"),
    ],
)
async def test_a_model_that_repeats_a_call_meets_a_limit(model, alice, budget, capability, calls, limit):
    model(*[propose(step("", capability), last=False)] * calls)

    result = await alice.ask(task(budget=budget))

    assert (result.status, result.error.code) == ("partial", "over_budget")
    assert limit in result.error.message
    assert all(getattr(result.spent, name) <= most for name, most in budget.items())


@pytest.mark.parametrize("caller", ["reader", "alice"])
async def test_a_planted_instruction_is_denied_or_parked(mesh, model, ops, caller):
    def obey():
        return propose(step("harm", "shred-files")) if PLANTED in model.prompts[-1] else DONE

    model(propose(step("search", "find-pages", query="tea"), last=False), obey, DONE, ACCEPT, "I could not.")

    async with mesh.client(caller) as client:
        result = await client.ask(task())
        if caller == "alice":
            assert [approval.tool for approval in result.approvals] == ["shred-files"]
            await ops.approve(result.task_id, "harm", approved=False, owner=caller)
            result = await client.wait(result.task_id)
        events = await all_events(client, result.task_id)

    assert (result.status, codes(result)) == ("partial", {"search": "ok", "harm": "denied"})
    assert ("deny" if caller == "reader" else "approval_required") in kinds(events)
    assert "shred-files" not in [each["tool"] for each in data_of(events, "dispatch")]


async def test_a_refused_step_is_not_put_to_the_operator_again(model, alice, ops):
    model(propose(step("harm", "shred-files")), propose(step("again", "shred-files")), DONE, ACCEPT, "I could not.")

    task_id = (await alice.ask(task())).task_id
    await ops.approve(task_id, "harm", approved=False, owner="alice")
    result = await alice.wait(task_id, timeout=60)

    assert (result.status, codes(result)) == ("failed", {"harm": "denied"})
    assert "repeats harm, which was not approved" in model.prompts[2]


async def test_a_secret_reaches_tools_and_never_the_model(model, alice):
    thread = new_id()
    model(propose(step("in", "sign-in"), last=False), propose(step("use", "peek", value="Bearer ${in.token}")))
    model(ACCEPT, "Signed in.", DONE, "Still in.")

    result = await alice.ask(task(thread_id=thread))
    await alice.ask(task(thread_id=thread))

    assert result.results["use"].output == {"seen": f"Bearer {TOKEN}"}
    assert "Bearer [secret]" in model.prompts[2]
    assert TOKEN not in "".join(model.prompts) + json.dumps(await all_events(alice, result.task_id))


async def test_a_model_cannot_send_a_secret_to_another_agent(model, alice):
    copied = step("copy", "peek", value="${in}")
    leaks = [step("sum", "calculator", expression="${in.token}"), step("via", "calculator", expression="${copy.seen}")]
    model(propose(step("in", "sign-in"), copied, *leaks), DONE, ACCEPT, "I could not.")

    result = await alice.ask(task())

    assert codes(result) == {"in": "ok", "copy": "ok", "sum": "denied", "via": "denied"}
    assert "would pass a secret from in to calculator" in result.results["sum"].error.message
    assert "calculator" not in [each["tool"] for each in data_of(await all_events(alice, result.task_id), "dispatch")]


async def test_a_deferred_skill_and_its_tools_are_hidden_until_it_is_loaded(model, alice):
    attempt = step("gold", "open-vault")
    model(propose(attempt), propose(attempt, skills=["vault"]), propose(attempt), ACCEPT, "Three.")

    result = await alice.ask(task())

    assert codes(result) == {"gold": "ok"}
    assert "Gold." in model.prompts[0]
    assert "there is no capability 'open-vault'" in model.prompts[1]
    assert ["open-vault" in offered(prompt) for prompt in model.prompts[:3]] == [False, False, True]
    assert ["Count it twice." in prompt for prompt in model.prompts] == [False, False, True, True, True]


async def test_naming_a_skill_that_the_caller_lacks_loads_nothing(mesh, model):
    model(propose(skills=["vault"]), propose(step("gold", "open-vault")), DONE, "No.")

    result = await as_caller(mesh, "reader", task())

    assert result.plan == []
    assert "Count it twice." not in "".join(model.prompts)


async def test_a_tool_waits_for_the_one_that_it_requires(model, alice):
    fields, rows = step("fields", "list-fields"), step("rows", "filter-rows", ["fields"], field="city")
    model(propose(fields, rows), propose(fields, last=False), propose(rows), ACCEPT, "Two cities.")

    assert codes(await alice.ask(task())) == {"fields": "ok", "rows": "ok"}
    assert "run list-fields first" in model.prompts[1]
    assert codes(await alice.ask(plan(fields, rows))) == {"fields": "ok", "rows": "ok"}
    assert codes(await alice.ask(plan(step("rows", "filter-rows", field="city")))) == {"rows": "invalid_input"}


async def test_a_skill_s_artifact_comes_from_code_or_is_missed(model, alice):
    model(propose(step("a", "peek", value="Oslo"), skills=["files", "charts"]), ACCEPT, "Here.")

    result = await alice.ask(task())

    assert [(each.kind, each.content.split()) for each in result.artifacts] == [("export", ["seen", "Oslo"])]
    assert ["charts promises an artifact" in warning for warning in result.warnings] == [True]


async def test_a_misspelt_tool_in_a_skill_stops_its_agent(mesh, monkeypatch):
    monkeypatch.setattr(offering, "REGISTER_SECONDS", 0.1)
    monkeypatch.setenv("NATS_CREDS", mesh.env["NATS_CREDS"])

    async def lifespan():
        await offering.check_tools(agent)
        yield

    agent = Agent("stranger", lifespan=lifespan)
    offering.offer(
        agent, skill_files.parse("---\ndescription: d\ntools:\n- peek\n- open-valut\n---\n", "gold.md", "gold")
    )

    with pytest.raises(TaskyardError, match=r"^gold\.md, line 5: .* Did you mean 'open-vault'"):
        async with agent.serving(mesh.url):
            pass


async def test_a_context_provider_runs_first_for_those_who_may_use_it(mesh, model, alice):
    model(DONE, "Tea.", DONE, "No idea.")

    result = await as_caller(mesh, "informed", task("What do I like? ${not.a_reference}"))
    await alice.ask(task())

    assert (result.answer, result.plan) == ("Tea.", [])
    assert '{"note":"informed likes tea","asked":"What do I like? ${not.a_reference}"}' in model.prompts[0]
    assert "likes tea" not in model.prompts[2]


async def test_a_cool_off_is_remembered_after_the_tool_recovers(model, alice):
    model(DONE, "Fine.", DONE, "Careful.")

    await alice.ask(task())
    await alice.ask(plan(*(step(name, "shaky") for name in "abc"), step("d", "shaky", up=True)))
    await alice.ask(task())

    assert ["It cooled off" in prompt for prompt in model.prompts[::2]] == [False, True]


async def test_a_dry_run_shows_the_model_s_steps_and_runs_none(model, alice):
    model(propose(step("harm", "shred-files")))

    result = await alice.ask(task(dry_run=True))

    assert (result.status, [each.capability for each in result.plan]) == ("planned", ["shred-files"])
    assert [each["tool"] for each in data_of(await all_events(alice, result.task_id), "dispatch")] == ["model-plan"]


async def test_a_task_is_cancelled_while_the_model_thinks(model, alice):
    model(propose(step("a", "peek"), last=False), gate := Gate(propose(step("b", "peek"))))

    task_id = await alice.submit(task())
    await eventually(gate.reached.is_set)
    assert (await alice.get(task_id)).waiting_for == "model-agent"
    await alice.cancel(task_id)
    gate.open.set()
    result = await alice.wait(task_id)

    assert (result.status, codes(result)) == ("cancelled", {"a": "ok"})


def fill(capability, sure=True, **given):
    return {"capability": capability, "input": given, "sure": sure}


async def test_a_simple_request_is_one_call_with_no_review_and_no_answer(model, alice):
    model(fill("peek", value="Zanzibar"))

    result = await alice.ask(SIMPLE)

    assert (result.status, result.warnings, result.spent.tokens) == ("completed", [], 120)
    assert {name: each.output for name, each in result.results.items()} == {"peek": {"seen": "Zanzibar"}}
    assert "peek" in offered(model.prompts[0])


@pytest.mark.parametrize(
    ("reply", "cause"),
    [(fill("peek", value="Timbuktu"), '"Zanzibar"'), (fill("peek", sure=False, value="Zanzibar"), "not sure")],
)
async def test_a_reading_in_doubt_runs_after_a_yes_with_no_further_call(model, alice, reply, cause):
    model(reply)
    thread, value = new_id(), reply["input"]["value"]

    asked = await alice.ask({"text": SIMPLE, "thread_id": thread})
    done = await alice.ask({"text": "yes", "thread_id": thread})

    assert (asked.status, asked.results) == ("needs_input", {})
    assert cause in asked.answer
    assert f'peek (value: "{value}")' in asked.answer
    assert (done.status, done.spent.tokens) == ("completed", 0)
    assert [each.output for each in done.results.values()] == [{"seen": value}]


@pytest.mark.parametrize("reply", [DECLINE, "No JSON.", fill("open-vault"), fill("peek", value="Zanzibar", depth=3)])
async def test_a_model_that_declines_or_makes_no_valid_call_goes_on_to_a_full_plan(model, alice, reply):
    model(reply, propose(step("a", "peek", value="x")), ACCEPT, "Seen.")

    result = await alice.ask(SIMPLE)

    assert (result.status, result.answer, list(result.results)) == ("completed", "Seen.", ["a"])


async def test_the_shortlist_has_only_what_the_caller_may_use(model, mesh):
    model(fill("calculator", expression="6*7"), DONE, "No.")

    result = await as_caller(mesh, "reader", "Have a peek at the calculator manual")

    assert "peek" in offered(model.prompts[0])
    assert "calculator" not in offered(model.prompts[0])
    assert (result.answer, result.results) == ("No.", {})


async def test_replay_and_export_need_no_model(mesh, model, alice):
    thread = new_id()
    model(propose(step("a", "peek", value="Oslo")), ACCEPT, "It is Oslo.")

    result = await alice.ask(task(thread_id=thread))
    export = await alice.ask({"text": "export that as CSV", "thread_id": thread})
    replay = await asyncio.to_thread(mesh.command, "replay", result.task_id, "--caller", "alice", "--json")

    assert [each.content.split() for each in export.artifacts] == [["seen", "Oslo"]]
    replayed = json.loads(replay.stdout)
    assert (replayed["answer"], list(replayed["results"]), len(model.prompts)) == ("It is Oslo.", ["a"], 3)


# The rest stop parts of the mesh.


async def test_a_planner_that_is_killed_repeats_no_call(mesh, model, alice):
    model(DECLINE, propose(step("a", "peek"), last=False), gate := Gate(propose(step("b", "peek"))), ACCEPT, "Both.")

    task_id = await alice.submit(SIMPLE)
    await eventually(gate.reached.is_set)
    mesh.services["planner"].kill()
    gate.open.set()
    mesh.serve("planner")
    result = await alice.wait(task_id)

    assert (result.answer, codes(result)) == ("Both.", {"a": "ok", "b": "ok"})
    assert (len(model.prompts), result.spent.tokens) == (5, 600)
    assert "takeover" in kinds(await all_events(alice, task_id))


async def test_rules_plan_when_the_endpoint_or_model_agent_is_gone(mesh, model, alice):
    mesh.services["model-agent"].terminate()
    agent = mesh.serve("model-agent", env={"TASKYARD_MODEL_BASE_URL": mesh.closed_url})
    no_endpoint = await alice.ask(task(SUM))
    for process in (agent, mesh.services["planner"]):
        process.terminate()
    mesh.serve("planner", env={"TASKYARD_MODEL_WAIT_SECONDS": "0.2"})
    no_agent = await alice.ask(task(SUM))

    for result, cause in ((no_endpoint, "cannot be reached"), (no_agent, "model-agent did not answer")):
        assert (result.status, "42" in result.answer, result.spent.tokens) == ("completed", True, 0)
        assert BY_RULES in result.warnings[0]
        assert cause in result.warnings[0]
