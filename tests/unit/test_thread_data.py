"""Which task's data a thread gives back, and what it remembers of earlier releases."""

import asyncio
import uuid

import msgspec
import pytest
import pytest_asyncio

from taskyard import Agent, ToolError, testing
from taskyard_planner.adapters.stores.threads import Thread

pytestmark = pytest.mark.asyncio(loop_scope="module")

gauges = Agent("gauges")
broken: set[str] = set()
begun, may_end = {}, {}


@gauges.tool(scope="rain:read", risk="low", idempotent=True, retries=0, examples=["rainfall in Oslo"])
async def rainfall(city: str) -> dict[str, float]:
    """The rainfall in a city."""
    if city in may_end:
        begun[city].set()
        await may_end[city].wait()
    if city in broken:
        raise ToolError("no_data", "The gauge is broken.")
    return {"rain_mm": len(city)}


class Talk:
    def __init__(self, client):
        self.client, self.thread = client, {"thread_id": uuid.uuid4().hex}

    async def say(self, text):
        return await self.client.ask({"text": text} | self.thread)

    def task(self, *cities):
        return {"steps": [{"capability": "rainfall", "input": {"city": city}} for city in cities]} | self.thread

    async def rain(self, *cities):
        return await self.client.ask(self.task(*cities))

    async def file(self, text):
        (file,) = (await self.say(text)).artifacts
        return file.content.splitlines()[1:]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def mesh():
    async with testing.mesh(gauges) as running:
        yield running


@pytest.fixture
def talk(mesh):
    return Talk(mesh.client)


async def test_that_is_the_last_task_them_its_subjects_and_all_the_thread(talk):
    for cities in (["Rome"], ["Oslo", "Paris"], ["Lisbon"], ["Oslo"]):
        await talk.rain(*cities)
    assert await talk.file("export that") == ["4"]
    assert await talk.file("export them") == ["Oslo,4", "Paris,5", "Lisbon,6"]
    assert await talk.file("export all") == ["Rome,4", "Oslo,4", "Paris,5", "Lisbon,6"]


async def test_data_is_shown_again_in_another_form(talk):
    await talk.rain("Rome")
    await talk.rain("Paris")
    shown = await talk.say("show it as a table")
    assert (shown.plan, shown.artifacts[0].rows) == ([], [["Rome", 4.0], ["Paris", 5.0]])
    assert shown.answer.startswith("| City | Rain mm |")
    assert await talk.file("export that") == ["Rome,4", "Paris,5"]
    assert (await talk.say("chart them")).error.code == "no_data"


async def test_subjects_that_were_shown_together_are_followed_up_together(talk):
    await talk.rain("Rome")
    await talk.rain("Paris")
    await talk.say("compare them")
    assert [step.input["city"] for step in (await talk.say("and Lima?")).plan] == ["Rome", "Paris", "Lima"]


async def test_the_task_that_is_still_running_is_the_one_that_is_meant(talk):
    await talk.rain("Rome", "Paris")
    begun["Bergen"], may_end["Bergen"] = asyncio.Event(), asyncio.Event()
    await talk.client.submit(talk.task("Bergen", "Lima"))
    await begun["Bergen"].wait()
    assert "rainfall" not in (await talk.say("yes")).results
    export = await talk.client.submit({"text": "export them"} | talk.thread)
    async for _ in talk.client.events(export):  # Its first event is stored while it waits.
        break
    may_end["Bergen"].set()
    (file,) = (await talk.client.wait(export)).artifacts
    assert file.content.splitlines()[1:] == ["Bergen,6", "Lima,4"]
    assert [step.input["city"] for step in (await talk.say("add Tokyo")).plan] == ["Bergen", "Lima", "Tokyo"]


async def test_a_follow_up_is_to_the_task_that_is_still_running(talk):
    await talk.rain("Rome")
    begun["Perth"], may_end["Perth"] = asyncio.Event(), asyncio.Event()
    await talk.client.submit(talk.task("Perth"))
    await begun["Perth"].wait()
    added = await talk.client.ask({"text": "add Tokyo", "dry_run": True} | talk.thread)
    may_end["Perth"].set()
    assert [step.input["city"] for step in added.plan] == ["Rome", "Perth", "Tokyo"]


async def test_older_data_does_not_stand_in_for_a_failure_and_a_retry_mends_it(talk):
    await talk.rain("Rome", "Paris")
    broken.update(["Quito", "Cusco"])
    failed = await talk.rain("Quito", "Cusco")
    assert (await talk.say("export them")).error.code == "no_data"
    broken.remove("Quito")
    partial = await talk.client.ask({"retry_of": failed.task_id})
    assert "some of its data is missing" in (await talk.say("export that")).warnings[0]
    broken.clear()
    await talk.client.ask({"retry_of": partial.task_id})
    assert await talk.file("export them") == ["Quito,5", "Cusco,5"]


async def test_a_task_that_waits_is_not_waited_for(talk):
    await talk.rain("Rome")
    waiting = await talk.client.ask({"steps": [{"wait": {"signal": "go", "question": "Go?"}}]} | talk.thread)
    refused = await talk.say("export that")
    assert (refused.error.code, waiting.task_id in refused.error.message) == ("no_data", True)


async def test_a_no_leaves_the_thread_where_it_was(talk):
    await talk.rain("Rome", "Paris")
    for text in ("and Oslo if it is wet", "no", "yes"):
        assert (await talk.say(text)).status == "needs_input"
    assert [step.input["city"] for step in (await talk.say("and Lima?")).plan] == ["Rome", "Paris", "Lima"]


async def test_a_loop_is_followed_up_as_its_steps_would_be(talk):
    loop = {"capability": "rainfall", "for_each": ["Rome", "Paris"], "input": {"city": "${item}"}}
    await talk.client.ask({"steps": [loop]} | talk.thread)
    assert [step.input["city"] for step in (await talk.say("and Lima?")).plan] == ["Rome", "Paris", "Lima"]


async def test_a_thread_of_format_1_opens():
    stored = b"""{"format": 1, "started_at": 5.0, "answered": ["t", "r"], "replying": null, "history": [],
        "last": {"steps": [{"id": "weather", "capability": "weather"}], "question": "Which?"}, "model_asked": false}"""
    thread = msgspec.json.decode(stored, type=Thread)
    assert (thread.format, thread.last.steps[0].id, thread.last.pending) == (2, "weather", [])
    assert [(each.task_id, each.run, each.has_data) for each in thread.tasks] == [("t", "r", True)]
