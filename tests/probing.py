"""Builds tasks for the probe agent, and reads what it did."""

import json
import uuid

from tests.mesh import ROOT, eventually

PROBE = ROOT / "tests" / "agents" / "probe.py"
QUICK = {"TASKYARD_LEASE_SECONDS": "1", "TASKYARD_CLAIM_SECONDS": "1.5", "TASKYARD_EMBEDDINGS": "off"}
"""Short leases, so that a fault costs a test a second and not ten."""


def new_id():
    return uuid.uuid4().hex


def step(id, capability, needs=(), **input):
    return {"id": id, "capability": capability, "input": input, "needs": list(needs)}


def plan(*steps, **options):
    return {"steps": list(steps), **options}


def ledger(mesh, task_id=None, what=None):
    path = mesh.data / "ledger.jsonl"
    lines = [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
    return [line for line in lines if task_id in (None, line["task"]) and what in (None, line["what"])]


def steps_that(mesh, task_id, what):
    return [line["step"] for line in ledger(mesh, task_id, what)]


async def until_step(mesh, task_id, name, what="began"):
    return await eventually(lambda: [line for line in ledger(mesh, task_id, what) if line["step"] == name])


def open_gate(mesh, gate):
    (mesh.data / gate).touch()


async def all_events(client, task_id, **options):
    return [event async for event in client.events(task_id, **options)]


async def until_parked(client, task_id, after="wait"):
    """The task's events up to the first park that follows an event of this kind."""
    seen = []
    async for event in client.events(task_id):
        seen.append(event)
        if event["type"] == "taskyard.park" and after in kinds(seen):
            return seen
    raise AssertionError("The task finished, and never parked.")


def kinds(events):
    return [event["type"].removeprefix("taskyard.") for event in events]


def codes(result):
    return {name: step.error.code if step.error else "ok" for name, step in result.results.items()}
