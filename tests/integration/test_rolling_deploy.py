"""An agent is rolled forward and back on a secure mesh of real processes, under a stream of tasks."""

import asyncio
import itertools
import json
from collections import Counter

import pytest

from tests.mesh import ROOT, Mesh, eventually
from tests.probing import QUICK, plan, step

ROLLING = ROOT / "tests" / "agents" / "rolling.py"
PLAIN = step("a", "ship", parcel={"kilos": 1})
INSURED = step("a", "ship", parcel={"kilos": 1, "insured": True})
STAMP, FAX, TRACK = step("a", "stamp"), step("a", "fax"), step("a", "track")


@pytest.fixture
def secure(tmp_path):
    # Under load, a replica may well be silent for one second.
    with Mesh(tmp_path, QUICK | {"TASKYARD_LEASE_SECONDS": "2"}, secure=True) as mesh:
        mesh.admit("agent", "rolling")
        mesh.serve("planner", "router", "scoper")
        yield mesh


class Stream:
    """Asks for each of `steps` in turn, without end."""

    def __init__(self, client, *steps):
        self.steps = steps
        self.asked = []
        self._client = client
        self._is_on = True

    async def __aenter__(self):
        self._askers = [asyncio.create_task(self._ask(first)) for first in range(2)]
        return self

    async def __aexit__(self, *_):
        self._is_on = False
        await asyncio.gather(*self._askers)

    async def until(self, count):
        wanted = len(self.asked) + count
        await eventually(lambda: len(self.asked) >= wanted, 60)

    async def _ask(self, first):
        for turn in itertools.takewhile(lambda _: self._is_on, itertools.count(first)):
            asked = self.steps[turn % len(self.steps)]
            self.asked.append((asked, await self._client.ask(plan(asked))))
            await asyncio.sleep(0.02)


async def test_a_roll_forward_and_back_fails_no_task_and_repeats_none(secure):
    def start(release):
        return asyncio.to_thread(secure.serve, ROLLING, env={"RELEASE": str(release), "LABELLED": "1" * (release - 1)})

    async def offered():
        return {tool["name"] for tool in await client.tools()} - {"ship", "stamp"}

    async def offers(*names):
        return await offered() == set(names)

    old = await start(1)
    async with secure.client("local") as client, Stream(client, PLAIN, STAMP) as stream:
        new = await start(2)
        stream.steps = (PLAIN, INSURED, STAMP, FAX, TRACK)
        await stream.until(30)
        status = await asyncio.to_thread(secure.command, "status")
        assert "2.0 (1)" in next(line for line in status.stdout.splitlines() if line.startswith("rolling"))

        restarted = await start(1)
        assert await offered() == {"fax", "track"}
        stream.steps = (PLAIN, INSURED, STAMP, TRACK)
        await stream.until(8)
        await asyncio.gather(*(asyncio.to_thread(each.terminate) for each in (old, restarted)))
        await eventually(lambda: offers("track"))

        await start(1)
        stream.steps = (PLAIN, STAMP, FAX)
        await stream.until(8)
        await asyncio.to_thread(new.terminate)
        await eventually(lambda: offers("fax"))
        await stream.until(8)
        late = await client.ask(plan(INSURED))

    assert [(asked, result.error) for asked, result in stream.asked if result.status != "completed"] == []
    ran = [json.loads(line) for line in (secure.data / "rolling.jsonl").read_text().splitlines()]
    assert Counter(line["task"] for line in ran) == Counter(result.task_id for _, result in stream.asked)
    assert {result.results["a"].output["release"] for asked, result in stream.asked if asked is PLAIN} == {1, 2}
    assert all(result.results["a"].output["insured"] for asked, result in stream.asked if asked is INSURED)
    assert late.error.code == "invalid_input"
    assert "parcel.insured" in late.error.message
    assert "Version 2.0" in late.error.message
