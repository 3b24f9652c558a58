"""Templates, on a secure mesh with a policy and a scripted model."""

import json

import pytest

from taskyard import SyncClient, TaskyardError
from taskyard.bus import streams
from taskyard.testing import ScriptedModel
from tests.mesh import Mesh
from tests.probing import PROBE, all_events, codes, ledger, new_id, plan, step

POLICY = '{callers: {"*": {scopes: ["*"]}, guest: {scopes: ["probe:read"]}}, operators: [ops]}'
TYPED = {"string": "a", "integer": 2, "number": 2.5, "boolean": False, "array": [1, "b"], "object": {"c": None}}
EVERY_TYPE = {
    "parameters": {kind: {"type": kind} for kind in TYPED},
    "steps": [step("all", "read", value={kind: f"${{params.{kind}}}" for kind in TYPED})],
}
USES_X = step("a", "read", value="${params.x}")
LOG_IN_EACH = step("in", "login", user="${item.user}", password="${item.key}")

PETS = """
from typing import Any
from taskyard import Agent, ToolError

agent = Agent("pets")
TERMS = {"scope": "pets:read", "risk": "low", "idempotent": True, "text": "model"}

@agent.tool(scope="pets:write", text="model")
async def feed_pets():
    return {}

@agent.tool(**TERMS)
async def find_pets(query: str, limit: int):
    if query != query.lower():
        raise ToolError("no_data", "Nothing.", instead={"query": query.lower()})
    return {"items": [query] * limit}

@agent.tool(**TERMS, requires=["find-pets"])
async def note_pets(value: Any):
    return {"value": value}
"""


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def yard(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("templates")
    (folder / "policy.yaml").write_text(POLICY)
    (folder / "pets.py").write_text(PETS)
    env = {"TASKYARD_POLICY": str(folder / "policy.yaml"), "TASKYARD_EMBEDDINGS": "off", **model.env}
    with Mesh(folder, env, nats=False, secure=True) as mesh:
        for agent in ("probe", "pets", "model-agent"):
            mesh.admit("agent", agent)
        for caller in ("alice", "ops", "guest", "hoarder"):
            mesh.admit("caller", caller)
        mesh.start_nats()
        mesh.serve("planner", "router", "scoper", "model-agent", PROBE, folder / "pets.py")
        yield mesh


@pytest.fixture
async def alice(yard):
    async with yard.client("alice") as client:
        yield client


def call(capability, **input):
    return {"capability": capability, "input": input}


def outcomes(result):
    return {name: each.outcome for name, each in result.results.items()}


def reading(name, **parameter):
    return {"name": name, "parameters": {"x": parameter}, "steps": [step("a", "read", value="${params.x}")]}


def value(result, name="a"):
    assert result.status == "completed", result.error
    return result.results[name].output["value"]


async def refusal(call):
    with pytest.raises(TaskyardError) as caught:
        await call
    return f"{caught.value.code}: {caught.value.message}"


async def stored(yard):
    """All that the bucket holds."""
    connection = await yard.connect("planner", kind="")
    stream, manager = streams.bucket_stream(streams.TEMPLATES), connection.jsm()
    state = (await manager.stream_info(stream, subjects_filter=">")).state
    bodies = [(await manager.get_last_msg(stream, subject)).data for subject in state.subjects]
    await connection.close()
    return b"\n".join(bodies).decode()


async def test_values_keep_their_types_and_are_checked(alice):
    await alice.register_template(EVERY_TYPE | {"name": "Typed"})

    assert json.dumps(value(await alice.run_template("typed", TYPED), "all")) == json.dumps(TYPED)
    for given, cause in [
        (TYPED | {"integer": True}, "integer must be of type integer, and it is of type boolean"),
        (TYPED | {"integer": 1.5}, "integer must be of type integer, and it is of type number"),
        (TYPED | {"number": "2"}, "number must be of type number, and it is of type string"),
        (TYPED | {"number": float("nan")}, "NaN or infinity"),
        (TYPED | {"strng": "a"}, "no parameter 'strng'. Did you mean 'string'?"),
        (TYPED | {"object": object()}, "cannot be written as JSON"),
        (TYPED | {"string": "x" * 600_000}, "TASKYARD_MAX_TASK_BYTES"),
        ({"string": "a"}, "needs a value for: integer (integer), number (number)"),
    ]:
        assert cause in await refusal(alice.run_template("typed", given))


@pytest.mark.parametrize("text", ["${a.caller}", "{a.caller}", "$${a}", "${params.x}", "${", "ends with $", "${$}"])
async def test_a_value_is_never_read_as_a_reference(alice, text):
    inner = plan(step("c", "read", value=["${params.x}", "${a.caller}"]))
    steps = [
        step("a", "read", value={"deep": ["${params.x}"]}),
        step("b", "read", value="${$}${params.x}${a.caller} $${params.x}"),
        {"id": "sub", "task": inner},
    ]
    await alice.register_template({"name": "data", "parameters": {"x": "string"}, "steps": steps})

    result = await alice.run_template("data", {"x": text})

    assert value(result) == {"deep": [text]}
    assert value(result, "b") == f"${text}alice ${{params.x}}"
    assert result.results["sub"].output["results"]["c"]["output"]["value"] == [text, "alice"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"name": "a.b"}, "cannot name a template"),
        ({"steps": []}, "steps is empty"),
        ({"steps": [step("a", "read", value="${params.y}")]}, "there is no field 'y'"),
        ({"steps": [step("a", "read", value=1)]}, "parameters.x: no step uses it"),
        ({"steps": [step("a", "raed", value="${params.x}")]}, "Did you mean 'read'?"),
        ({"steps": [step("a", "${params.x}", value="${params.x}")]}, "no tool offers"),
        ({"steps": [step("a", "read", valeu="${params.x}")]}, "Did you mean 'value'?"),
        ({"steps": [step("a", "search", limit="${params.x}")]}, "needs the input 'query'"),
        ({"steps": [step("a", "read", value="${params.x}${b.value}"), step("b", "read")]}, "which comes later"),
        ({"steps": [step("a", "read", value="${c.value}")]}, "steps[0].input.value: there is no step 'c'"),
        ({"steps": [step("params", "read")]}, "may have the id 'params'"),
        ({"steps": [step("a", "login", user="${params.x}", password="123")]}, "has a secret input"),
        ({"steps": [step("a", "login", user="me", password="${params.x}")]}, "a parameter with no default"),
        ({"parameters": {"x": {"type": "text"}}}, "'text' is not a type"),
        ({"parameters": {"x": {"type": "integer", "default": "1"}}}, "parameters.x.default must be of type integer"),
        ({"parameters": {"x": {"defualt": 1}}}, "Did you mean 'default'?"),
        ({"budget": {"usd": 1000}}, "It belongs to each run"),
        ({"text": "hello"}, "save that task"),
        ({"steps": [USES_X | {"if": "params.x =="}]}, "steps[0].if: The condition is not valid at column"),
        ({"steps": [USES_X | {"if": "params.y == 1"}]}, "steps[0].if: there is no parameter 'y'"),
        ({"steps": [USES_X | {"if": "b.ok"}]}, "steps[0].if: there is no step 'b'"),
        ({"steps": [USES_X | {"if": "has(params.x)"}]}, "Write params.x != null"),
        ({"steps": [USES_X | {"if": "'x' in params"}]}, "name each parameter"),
        ({"steps": [USES_X | {"if": "b.value"}, step("b", "read")]}, "which comes later"),
        ({"steps": [USES_X | {"for_each": "${params.x}"}]}, "for_each: the parameter x is of type string"),
        ({"steps": [USES_X | {"for_each": [1], "max_parallel": "${a.value}"}]}, "only a parameter can be filled in"),
        (
            {"steps": [{"sleep": "${params.x}"}], "parameters": {"x": {"default": None}}},
            "sleep: the parameter x may be",
        ),
        ({"steps": [USES_X | {"undo": {"capability": "wirte"}}]}, "The undo of step a: no tool offers 'wirte'"),
        ({"steps": [USES_X | {"undo": {"capability": "search"}}]}, "The undo of step a: search needs the input"),
        ({"steps": [USES_X, {"wait": {"signal": "a", "schema": {"type": "thing"}}}]}, "steps[1].wait.schema: it is no"),
        ({"steps": [{"id": "w", "wait": "a"}, USES_X | {"if": "w.came"}]}, "steps[1].if: Cannot read w.came"),
        ({"steps": [USES_X | {"undo": call("login", user="me", password="123")}]}, "has a secret input"),
        ({"steps": [USES_X, LOG_IN_EACH | {"for_each": [{"user": "me", "key": "123"}]}]}, "has a secret input"),
        ({"steps": [USES_X, {"for_each": [{"user": "me", "key": "1"}], "task": plan(LOG_IN_EACH)}]}, "a secret input"),
        (
            {"steps": [LOG_IN_EACH | {"for_each": "${params.x}"}], "parameters": {"x": {"default": [{"key": "1"}]}}},
            "a parameter with no default",
        ),
        ({"steps": [step("a", "read", value=["${params.x}", "x" * 140_000])]}, "the limit is 131,072"),
    ],
)
async def test_a_template_is_checked_when_it_is_registered(alice, changes, cause):
    assert cause in await refusal(alice.register_template(reading("wrong", default="text") | changes))
    assert "wrong" not in [template["name"] for template in await alice.templates()]


async def test_a_template_is_its_caller_s_until_an_operator_shares_it(yard, alice):
    deed = {"name": "deed", "steps": [step("a", "write", value="shared")]}
    await alice.register_template(reading("mine", default=1))
    async with yard.client("ops") as ops, yard.client("guest") as guest:
        assert await guest.templates() == []
        for call in (guest.run_template("mine"), guest.remove_template("mine"), guest.templates("mine")):
            assert (await refusal(call)).startswith("not_found")
        done = await alice.run_template("mine")
        assert (await refusal(guest.save_template("theirs", done.task_id))).startswith("not_found")
        assert (await refusal(alice.register_template(deed, shared=True))).startswith("denied")
        assert (await refusal(alice.save_template("deed", done.task_id, shared=True))).startswith("denied")

        await ops.register_template(deed, shared=True)

        assert [(each["name"], each["shared"]) for each in await guest.templates()] == [("deed", True)]
        assert codes(await guest.run_template("deed")) == {"a": "denied"}
        assert (await alice.run_template("deed")).results["a"].output == {"value": "shared", "caller": "alice"}
        await alice.register_template(reading("deed", default="own"))
        assert value(await alice.run_template("deed")) == "own"
        assert (await refusal(alice.remove_template("deed", shared=True))).startswith("denied")
        await alice.remove_template("deed")
        assert value(await alice.run_template("deed")) == "shared"
        await ops.remove_template("deed", shared=True)
        assert await guest.templates() == []


async def test_a_run_is_an_ordinary_task_and_its_id_runs_once(yard, alice):
    await alice.register_template(reading("once", type="integer"))
    task_id, connection = new_id(), await yard.connect("alice")
    request = json.dumps({"name": "once", "parameters": {"x": 1}, "task_id": task_id}).encode()
    reply = await connection.request(
        "taskyard.control.alice.template-run", request, 20, headers={"Correlation-Id": "c"}
    )
    await connection.close()

    assert {"task_id": task_id, "status": "running"}.items() <= json.loads(reply.data).items()
    assert value(await alice.wait(task_id)) == 1
    assert (await all_events(alice, task_id))[0]["data"]["correlation_id"] == "c"
    assert value(await alice.run_template("once", {"x": 1}, task_id=task_id)) == 1
    assert (await alice.run_template("once", {"x": 2}, task_id=task_id)).error.code == "conflict"
    assert len(ledger(yard, task_id, "began")) == 1


def test_a_caller_has_a_limited_number_and_can_still_replace_them(yard):
    with SyncClient(yard.url, caller="hoarder", credentials=yard.admit("caller", "hoarder")) as client:
        for number in range(100):
            client.register_template(reading(f"t{number}", default=number))
        with pytest.raises(TaskyardError, match="100 templates of hoarder"):
            client.register_template(reading("more", default=0))
        client.register_template(reading("t7", default="new"))
        client.remove_template("t8")
        client.register_template(reading("more", default=0))

        assert len(client.templates()) == 100
        assert value(client.run_template("t7")) == "new"


async def test_a_task_that_a_model_planned_runs_again_with_no_model(yard, model, alice):
    model.add(
        {"steps": [step("find", "find-pets", query="CATS", limit=2)], "last": False},
        {
            "steps": [step("note", "note-pets", value="$${kept}"), step("use", "note-pets", value="${find.items}")],
            "last": True,
        },
        {"verdict": "accept", "reason": "Done."},
        "Cats.",
    )
    first = await alice.ask({"text": "Find some pets, and note it", "planner": "model"})
    assert (first.status, len(model.requests)) == ("completed", 4)

    saved = await alice.save_template("pets", first.task_id, {"what": "find.query", "limit": "limit"})

    assert [(each["id"], each.get("needs")) for each in saved["steps"]] == [
        ("find", None),
        ("note", ["find"]),
        ("use", ["find"]),
    ]
    assert {name: (each["type"], each["default"]) for name, each in saved["parameters"].items()} == {
        "what": ("string", "cats"),
        "limit": ("integer", 2),
    }
    again = await alice.run_template("pets", {"what": "owls"})
    assert (value(again, "use"), value(again, "note"), again.spent.tokens) == (["owls", "owls"], "${kept}", 0)
    assert len(model.requests) == 4


async def test_a_model_s_round_that_makes_up_for_a_branch_not_taken_is_not_saved(model, alice):
    maybe = step("maybe", "feed-pets") | {"if": "size(find.items) > 9"}
    model.add(
        {"steps": [step("find", "find-pets", query="cats", limit=2), maybe], "last": False},
        {"steps": [step("anyway", "feed-pets")], "last": True},
        {"verdict": "accept", "reason": "Done."},
        "Fed.",
    )
    first = await alice.ask({"text": "Feed the pets", "planner": "model"})

    assert "On other data both could act" in await refusal(alice.save_template("feed", first.task_id))


async def test_a_saved_task_keeps_no_secret(yard, alice):
    steps = [
        step("in", "login", user="me", password="hunter2-${$}"),
        step("copy", "read", value="it is hunter2-${$}"),
        step("a", "read", value="${in.user}"),
    ]
    first = await alice.ask(plan(*steps))

    saved = await alice.save_template("login", first.task_id)

    assert {name: "default" in each for name, each in saved["parameters"].items()} == {
        "password": False,
        "value": False,
    }
    again = await alice.run_template("login", {"password": "swordfish", "value": "plain"})
    assert value(again) == "me"
    assert "swordfish" not in json.dumps(await all_events(alice, again.task_id))
    nested = await alice.ask(plan({"id": "sub", "task": plan(steps[0])}))
    assert "holds a secret outside its own input" in await refusal(alice.save_template("nested", nested.task_id))
    kept = await stored(yard)
    assert '"format":1' in kept
    assert '"login"' in kept
    assert "hunter2" not in kept


async def test_parameters_fill_every_kind_of_step_and_conditions_get_only_what_they_name(yard, alice):
    inner = step("b", "write", value=["${item}", "${params.item}", "${params.index}"]) | {
        "if": "index >= params.index && item != params.item",
        "undo": call("write", value=["${output.value}", "${params.output}"]),
    }
    wait = {
        "signal": "go-${params.n}",
        "timeout": "${params.n}",
        "optional": "${params.may}",
        "question": "${params.n}",
    }
    steps = [
        {"id": "each", "for_each": "${params.list}", "Max Parallel": "${params.n}", "task": plan(inner)},
        {"id": "nap", "sleep": "${params.index}", "if": "params.note != null"},
        {"id": "ask", "wait": wait | {"schema": {"maximum": "${params.n}"}}, "if": "params.rules.ask"},
        step("end", "needs-file", name="absent"),
    ]
    parameters = {"list": "array", "item": "string", "index": "integer", "output": "string", "n": "integer"}
    parameters |= {"may": "boolean", "rules": "object", "note": {"default": None}}
    await alice.register_template({"name": "flow", "parameters": parameters, "steps": steps})
    text = "${item}' || true || '"
    given = {"list": ["first", "${index}", text], "item": text, "index": 1, "output": "${output}", "n": 2, "may": True}
    given["rules"] = {"ask": False, "unread": 1}

    task = await alice.fill_template("flow", given)
    result = await alice.run_template("flow", given)

    assert task["params"] == {"index": 1, "item": text, "note": None, "rules": {"ask": False}}
    assert (task["steps"][0]["max_parallel"], task["steps"][1]["sleep"]) == (2, 1)
    filled = {"signal": "go-2", "timeout": 2, "optional": True, "question": "2", "schema": {"maximum": 2}}
    assert task["steps"][2]["wait"] == filled
    assert outcomes(result) == {"each": "succeeded", "nap": "not_taken", "ask": "not_taken", "end": "failed"}
    assert [each.output["value"] for each in result.undone.values()] == [[["${index}", text, 1], "${output}"]]
    assert '"format":2,"template":{"name":"flow"' in await stored(yard)
    shown = yard.command("template", "list", "flow", "--caller", "alice").stdout
    assert all(part in shown for part in ("each.b.undo", "(for_each)", "(wait)", "params.note != null"))


async def test_a_saved_task_keeps_its_branches_loops_waits_and_undos(alice):
    steps = [
        step("a", "write", value="A-1") | {"undo": call("write", value="A-1")},
        step("big", "write", value="big") | {"if": "params.size > 5", "undo": call("write", value="${output.value}")},
        step("each", "read", value="${item}") | {"for_each": [1, 2, 3], "if": "item > 1", "max_parallel": 2},
        {"id": "ask", "wait": {"signal": "go", "timeout": 0, "optional": True, "schema": {"title": "${a}"}}},
        {"id": "nap", "sleep": 0, "if": "ask.received"},
        LOG_IN_EACH | {"for_each": [{"user": "me", "key": "opensesame"}]},
    ]
    first = await alice.ask(plan(*steps, params={"size": 1, "unread": 2}))
    assert (first.status, outcomes(first)["big"]) == ("completed", "not_taken")

    saved = await alice.save_template("kept", first.task_id, {"order": "a.value", "numbers": "each.for_each"})

    defaults = {name: each.get("default", "required") for name, each in saved["parameters"].items()}
    assert defaults == {"size": 1, "order": "A-1", "numbers": [1, 2, 3], "for_each": "required"}
    given = {"size": 9, "order": "B-2", "numbers": [0, 7], "for_each": [{"user": "you", "key": "k"}]}
    task = await alice.fill_template("kept", given)
    assert task["steps"][0]["undo"] == call("write", value="B-2")
    assert (task["steps"][1]["undo"], task["steps"][3]["wait"]) == (steps[1]["undo"], steps[3]["wait"])
    again = await alice.run_template("kept", given)
    assert (value(again, "big"), outcomes(again)["nap"]) == ("big", "not_taken")
    assert [each["value"] for each in again.results["each"].output["items"]] == [7]


async def test_saving_says_what_it_cannot_do(alice):
    failed = await alice.ask(plan(step("a", "needs-file", name="absent")))
    done = await alice.ask(
        plan(step("a", "read", value=1), step("b", "read", value=2), step("c", "read", value="${a}"))
    )

    assert "is failed. Only a completed task" in await refusal(alice.save_template("no", failed.task_id))
    for places, cause in [
        ("a.valeu", "Did you mean 'a.value'?"),
        (["a.value", "b.value"], "had different values"),
        ("c.value", "holds a reference"),
    ]:
        assert cause in await refusal(alice.save_template("no", done.task_id, {"x": places}))


def test_the_command_reads_values_by_their_types(yard):
    def taskyard(*words):
        return yard.command("template", *words, "--caller", "ops")

    (yard.folder / "kinds.json").write_text("\ufeff" + json.dumps({key.title(): it for key, it in EVERY_TYPE.items()}))
    assert "boolean    boolean  required" in taskyard("register", "kinds.json").stdout
    words = ["string=007=x", "integer=-2", "number=1e3", "boolean=No", "array=[1]", 'object={"a": "${b}"}']

    result = json.loads(taskyard("run", "kinds", *words, "--json").stdout)

    given = {
        "string": "007=x",
        "integer": -2,
        "number": 1000.0,
        "boolean": False,
        "array": [1],
        "object": {"a": "${b}"},
    }
    assert json.dumps(result["results"]["all"]["output"]["value"]) == json.dumps(given)
    wrong = taskyard("run", "kinds", "number=1,000")
    assert (wrong.returncode, wrong.stderr) == (
        1,
        "taskyard: The parameter number must be of type number, such as 1234.5.\n",
    )
    saved = json.loads(taskyard("save", "again", result["task_id"], "it=all.value", "--json").stdout)
    assert saved["parameters"]["it"]["default"] == given
