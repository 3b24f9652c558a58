"""No secret reaches an event, a log or a span, whatever it looks like and whichever way it goes."""

import hashlib
import json

import msgspec
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from taskyard import SyncClient
from taskyard.config.settings import Settings
from taskyard.contract.parsing import parse_task
from taskyard.contract.references import escape
from tests.collector import Collector
from tests.mesh import ROOT, Mesh, eventually_sync
from tests.probing import plan, step

SHOP = ROOT / "tests" / "agents" / "shop.py"
MARK = "z_q"
"""Every secret holds this between its awkward characters. No quoting changes it.

Nothing else holds it: three letters would turn up in NATS's random inboxes and server ids, which have no underscore.
"""
HOWS = ("echo", "key", "int", "reversed", "error", "log", "words", "run")

awkward = st.text(st.sampled_from(list("\"'\\\n\r\t ${}%/&é😀[]")), max_size=3)
secrets = st.builds(
    lambda pieces, times: "".join(f"{before}{MARK}{after}" for before, after in pieces) * times,
    st.lists(st.tuples(awkward, awkward), min_size=1, max_size=4),
    st.sampled_from([1, 1, 1, 30, 1000]),
)


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def running(collector, tmp_path_factory):
    env = {
        "TASKYARD_EMBEDDINGS": "off",
        "TASKYARD_TRACE_CONTENT": "1",
        "TASKYARD_LOG_LEVEL": "debug",
        "TASKYARD_COOL_SECONDS": "0",
    }
    with Mesh(tmp_path_factory.mktemp("secrets"), collector.env["http/protobuf"] | env) as mesh:
        mesh.serve("planner", "router", "scoper", "websearch-agent", "utility-agent")
        mesh.serve(SHOP)
        mesh.serve(SHOP, env={"TASKYARD_LOG_FORMAT": "json"})
        yield mesh


def every_path(secret):
    token = escape(secret)
    copies = {"whole": "${a.token}", "pasted": "Bearer ${a.token}", "object": "${a}", "json": "login: ${a}"}
    steps = [step("a", "mint", token=token)]
    steps += [step(f"own-{how}", "mishandle-secret", token=token, how=how) for how in HOWS]
    steps += [step(f"{name}-{how}", "mishandle", given=copy, how=how) for name, copy in copies.items() for how in HOWS]
    steps += [
        step("again", "mishandle", given="once more: ${json-echo}", how="echo"),
        step("misspelt", "mint", tokn=token),
        step("validated", "guarded", token=token),
        step("no-field", "mishandle", given="${whole-echo.copy.missing}", how="echo"),
        {"id": "words", "task": "search the web for ${a.token} and tell the time"},
        {"id": "deep", "task": plan({"id": "deeper", "task": "search the web for ${a}"})},
        {
            "id": "sub",
            "task": plan(*(step(name, "mishandle", given=copy, how="echo") for name, copy in copies.items())),
        },
    ]
    return plan(*steps, parallel=True, on_failure="continue")


def records(client, task_id):
    """A task's events and its sub-tasks', with the large values that they refer to."""
    events = client.history(task_id)["events"]
    started = {event["data"]["step"]: event["data"].get("subtask") for event in events if "dispatch" in event["type"]}
    yield json.dumps(events)
    for data in (event["data"] for event in events):
        yield from (client.read(ref).decode() for name, ref in data.get("refs", {}).items() if name != "secrets")
    # A sub-task that is refused has no journal, and waiting to hear that of each would make this slow.
    ended = (event["data"] for event in events if "spent" in event["data"] and event["data"]["spent"]["seconds"])
    for data in ended:
        if subtask := data.get("subtask") or started.get(data.get("step")):
            yield from records(client, subtask)


def leaks(text):
    lower = text.lower()
    return [text[max(0, at - 200) : at + 40] for mark in (MARK, MARK[::-1]) if (at := lower.find(mark)) >= 0]


@settings(max_examples=8, phases=[Phase.explicit, Phase.generate])
@example(MARK)
@example(f"{MARK}\n")
@example(f"\"{MARK}\\'")
@example(f"{MARK}-" * 5000)
@given(secrets)
def test_a_secret_of_any_form_reaches_no_event_log_or_span(running, collector, secret):
    with SyncClient(running.url) as client:
        result = client.ask(every_path(secret))
        recorded = list(records(client, result.task_id))

    def spans():
        found = collector.trace(result.trace_id)
        sent = sum(span.name.startswith("invoke_agent shop") for span in found)
        ended = any(not span.parent for span in found)
        return ended and sum(span.name.startswith("execute_tool") for span in found) >= sent and found

    recorded += [repr(eventually_sync(spans)), *(file.read_text() for file in running.folder.glob("*.log"))]
    assert [leak for text in recorded for leak in leaks(text)] == []
    assert sum('"taskyard.start"' in text for text in recorded) >= 7, "a sub-task's journal was not read"
    assert result.results["whole-echo"].output["copy"] == secret
    assert result.results["words"].error.code in ("invalid_input", "too_large")
    assert result.results["misspelt"].error.code == "invalid_input"
    assert "KeyError" in result.results["own-key"].error.message


def test_a_secret_output_of_a_sub_task_reaches_the_step_that_refers_to_it_and_no_record(running):
    inner = plan(step("a", "mint", token=f"{MARK}-inner"))
    task = plan(
        {"id": "sub", "task": inner}, step("use", "mishandle", given="${sub.results.a.output.token}", how="echo")
    )
    with SyncClient(running.url) as client:
        result = client.ask(task)

        assert [leak for text in records(client, result.task_id) for leak in leaks(text)] == []
    assert result.results["use"].output["copy"] == f"{MARK}-inner"


def test_the_hash_in_start_cannot_confirm_a_guess_of_a_secret(running):
    def confirms(client, task):
        start = client.history(client.ask(task).task_id)["events"][0]["data"]
        body = msgspec.json.encode(parse_task(json.dumps(task).encode(), Settings()), order="sorted")
        return hashlib.sha256(start["run"].encode() + body).hexdigest() == start["digest"]

    secret = plan(step("a", "mint", token="4321"))
    with SyncClient(running.url) as client:
        assert (confirms(client, plan(step("a", "order", total=1))), confirms(client, secret)) == (True, False)
        first = client.ask(secret, task_id="salted")
        assert client.ask(secret, task_id="salted") == first
        assert client.ask(plan(step("a", "mint", token="1234")), task_id="salted").error.code == "conflict"


def test_a_secret_type_or_alias_is_masked_and_passes_on_its_value(running):
    given = {
        "login": {"api_key": f"{MARK}-key"},
        "headers": {"x": f"{MARK}-header"},
        "pin": 918273645,
        "password": f"{MARK}-word",
    }
    copies = ["${a.bearer}", "${a.refresh}", "${b.0.value}"]
    task = plan(step("a", "typed", **given), step("b", "untyped"), step("use", "mishandle", given=copies, how="echo"))
    with SyncClient(running.url) as client:
        result = client.ask(task)
        recorded = "".join(records(client, result.task_id))

    assert result.results["use"].output["copy"] == [f"{MARK}-access", f"{MARK}-refresh", f"{MARK}-untyped"]
    assert (leaks(recorded), "918273645" in recorded) == ([], False)


def test_the_span_of_a_rejected_task_quotes_nothing_from_it(running, collector):
    with SyncClient(running.url) as client:
        result = client.ask(plan(step("a", "mint", token=f"pass${{{MARK}}}word")))

    spans = repr(eventually_sync(lambda: collector.trace(result.trace_id)))
    assert (result.status, leaks(spans), "steps[0].input.token" in spans) == ("rejected", [], True)
