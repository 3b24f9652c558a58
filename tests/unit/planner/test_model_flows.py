"""A model's conditions and loops: what goes back to it, what it is told, and what it cannot do by them."""

import msgspec
import pytest

from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import encode
from taskyard.contract.messages.prompt import Proposal
from taskyard.contract.messages.routing import Route, RouteReply
from taskyard.journal import facts
from taskyard.journal.state import fold
from taskyard_planner.engine import inputs
from taskyard_planner.model import prompt, repeats
from taskyard_planner.model.observations import observations
from taskyard_planner.model.validation import validate
from tests.unit.planner.planner import Planner, first_entry, parse

ROW = {"type": "object", "properties": {"to": {}, "late": {}, "token": {}}}
ROWS = [{"to": name, "late": name != "A", "token": f"hunter-{name}"} for name in "ABC"]


def manifest(name, **details):
    return Manifest(name=name, capabilities=[name], **{"agent": name, "scope": "a:run", "risk": "low"} | details)


FOUND = {"type": "object", "properties": {"rows": {"type": "array", "items": ROW}, "token": {}}}
TOOLS = {
    "find": manifest("find", idempotent=True, secret=["token"], output_schema=FOUND),
    "pay": manifest("pay", input_schema={"properties": {"to": {}, "currency": {"default": "USD"}}}),
    "use": manifest("use", idempotent=True, secret=["key"]),
    "own": manifest("own", agent="find", idempotent=True),
}
ROUTING = RouteReply(routes={name: Route(tools=[tool.ref()]) for name, tool in TOOLS.items()})
PAY_EACH = {"id": "each", "capability": "pay", "for_each": "${found.rows}", "input": {"to": "${item.to}"}}
FIND = {"id": "found", "capability": "find"}


class Rounds(Planner):
    """A task whose steps all come from a model."""

    def __init__(self, rows=ROWS):
        self.now, self.journal = first_entry().at, [first_entry()]
        self.state = fold("me", "task", self.journal)
        if rows is not None:
            self.propose(FIND)
            self.succeed("found", {"rows": rows, "token": "hunter2"})

    def propose(self, *steps):
        checked = validate(msgspec.convert({"steps": steps}, Proposal), self.state, TOOLS, list(TOOLS.values()))
        self.react(inputs.Planned(checked, True, ROUTING, number=len(self.state.plans), by_model=True))

    def error(self, step):
        return (error := self.state.steps[step].error) and error.code


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"if": "item.late &&"}, "not valid at column"),
        ({"if": "${item.late}"}, "no ${ } round it"),
        ({"if": "later.ok"}, "there is no step 'later'"),
        ({"if": "params.x"}, "no parameter 'x'"),
        ({"if": "item.lat"}, "Did you mean 'late'?"),
        ({"for_each": "${found}"}, "is an object"),
        ({"for_each": "the rows"}, "one reference to a list"),
        ({"for_each": []}, "for_each is empty"),
        ({"for_each": None}, "Only a step with for_each has item"),
        ({"max_parallel": -1}, "max_parallel must be from 1"),
        ({"input": {"to": "A"}}, "repeats each[0] in its item 1"),
    ],
)
def test_a_mistake_goes_back(changes, cause):
    with pytest.raises(TaskyardError) as caught:
        Rounds().propose(PAY_EACH | changes)

    assert cause in caught.value.message


def test_an_offer_names_the_fields_of_a_list_s_items():
    offer = prompt.offer("find", TOOLS["find"], needs_approval=False, trouble=None)

    assert offer.output_fields == ["rows", "token", "rows.0.to", "rows.0.late", "rows.0.token"]


def test_a_loop_can_be_finished_and_none_of_its_effects_repeated():
    task = Rounds()
    task.propose(PAY_EACH | {"if": "item.late"})
    task.succeed("each[1]", {})
    task.fail("each[2]", "invalid_input", transient=False)

    seen = observations(task.state, None)[1]
    assert seen.items.startswith("3 in the list: 1 not taken, 1 succeeded, 1 failed.")
    assert "Index of those failed: 2. each[2]: invalid_input" in seen.items
    assert (seen.output, seen.if_) == ('{"items":[{}]}', "item.late")
    for again in (
        PAY_EACH | {"if": "index > 0", "input": {"to": "${item.to}", "currency": "USD"}},
        PAY_EACH | {"for_each": ["D", "B"], "input": {"to": "${item}"}},
        {"capability": "pay", "input": {"to": "B"}},
    ):
        with pytest.raises(TaskyardError, match=r"repeats each\[1\].*which has taken effect"):
            task.propose(again | {"id": "again"})
    task.propose(PAY_EACH | {"id": "rest", "if": "item.to != 'B'"})
    for item in ("rest[0]", "rest[2]"):
        task.succeed(item, {})
    assert task.state.steps["rest"].succeeded


def test_after_an_item_with_an_unknown_outcome_its_tool_goes_back():
    task = Rounds()
    task.propose(PAY_EACH | {"if": "index == 0"})
    task.fail("each[0]", "outcome_unknown", transient=False)

    assert "1 failed and may have taken effect" in observations(task.state, None)[1].items
    with pytest.raises(TaskyardError, match=r"repeats each\[0\], which may have"):
        task.propose({"capability": "pay", "input": {"to": "Z"}})


@pytest.mark.parametrize(
    ("rows", "other", "refused"),
    [
        ([*ROWS, ROWS[0]], {"capability": "use"}, "each"),
        (ROWS, PAY_EACH | {"if": "item.late"}, "other"),
        (ROWS, {"capability": "pay", "input": {"to": "${found.rows.2.to}"}}, "other"),
    ],
)
def test_a_repeat_that_shows_only_once_the_list_is_known_is_not_sent(rows, other, refused):
    task = Rounds(None)
    task.propose(FIND, PAY_EACH | {"max_parallel": 1}, other | {"id": "other"})

    task.succeed("found", {"rows": rows})

    assert {name: task.error(name) for name in ("each", "other") if task.error(name)} == {refused: "conflict"}


def test_a_loop_that_a_retry_took_over_is_not_repeated():
    task, outputs = Rounds(None), {"found": {"rows": ROWS}, "each": {"items": [{}, {}]}}
    inherited = inputs.Inheritance(
        reused={name: facts.Reused(None, output) for name, output in outputs.items()}, outputs=outputs
    )
    steps = parse({"steps": [FIND, PAY_EACH | {"if": "item.late"}]}).steps
    task.react(inputs.Planned(steps, True, ROUTING, inherited, by_model=True))

    with pytest.raises(TaskyardError, match=r"repeats each\[2\]"):
        task.propose({"capability": "pay", "input": {"to": "C"}})
    task.propose({"id": "left", "capability": "pay", "input": {"to": "A"}})
    assert task.error("left") is None


def test_the_work_and_the_prompt_do_not_grow_with_the_square_of_the_items(monkeypatch):
    filled, real = [], repeats._Effects._arguments
    monkeypatch.setattr(repeats._Effects, "_arguments", lambda *given: filled.append(1) or real(*given))
    task = Rounds([{"to": f"account-{number}"} for number in range(1000)])

    task.propose(PAY_EACH)
    for number in range(1000):
        if number % 2:
            task.succeed(f"each[{number}]", {"paid": "x" * 100})
        else:
            task.fail(f"each[{number}]", "invalid_input", transient=False)

    assert len(filled) <= 3000
    assert len(encode(seen := observations(task.state, None))) < 32_000
    assert seen[1].items.startswith("1,000 in the list: 500 failed, 500 succeeded.")


@pytest.mark.parametrize(
    ("step", "code"),
    [
        ({"capability": "use", "input": {"q": "${item.token}"}}, "denied"),
        ({"capability": "use", "input": {"q": "${item}"}}, "denied"),
        ({"capability": "use", "input": {"q": "${item.a}"}, "for_each": [{"a": "is ${found.token}"}]}, "denied"),
        ({"capability": "use", "input": {"key": "${item.token}", "q": "${item.to}"}}, None),
        ({"capability": "own", "input": {"q": "${item.token}"}}, None),
    ],
)
def test_an_item_s_secret_goes_only_to_its_own_agent_or_into_a_secret_field(step, code):
    task = Rounds()
    task.propose(PAY_EACH | step)

    assert task.error("each[0]") == code


def test_a_secret_in_a_loop_s_output_stays_with_its_agent():
    task = Rounds()
    task.propose(FIND | {"id": "each", "for_each": [1]}, {"id": "no", "capability": "use", "if": "false"})
    task.succeed("each[0]", {"token": "hunter3"})

    given = {"input": {"q": "${each.items.0.token}"}, "needs": ["no"]}
    task.propose({"id": "use", "capability": "use"} | given, {"id": "own", "capability": "own"} | given)

    assert (task.error("use"), task.error("own")) == ("denied", None)


@pytest.mark.parametrize(
    ("condition", "code"),
    [
        ("found.token.startsWith('GUESS')", "denied"),
        ("item.token.startsWith('GUESS')", "denied"),
        ("found.rows.filter(r, r.late).exists(r, r.token.startsWith('GUESS'))", "denied"),
        ("item['to' + 'ken'].startsWith('GUESS')", None),
        ("found.exists(k, k != 'rows' && found[k].startsWith('GUESS'))", None),
        ("size(found.rows) == 3 && item.to != 'GUESS'", None),
    ],
)
def test_a_condition_tells_nothing_of_a_secret(condition, code):
    endings = []
    for guess in ("hunter", "wrong"):
        task = Rounds()
        task.propose(PAY_EACH | {"if": condition.replace("GUESS", guess)})
        endings.append({name: (step.outcome, task.error(name)) for name, step in task.state.steps.items()})

    assert endings[0] == endings[1]
    assert endings[0]["each"][1] == code
