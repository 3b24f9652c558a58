"""Workflows over the probe agent's tools, for the suite that runs on both kinds of mesh."""

import asyncio
import uuid

from taskyard import Agent, Flow

agent = Agent("parcels")
OPTIONS = {"scope": "parcels:run", "text": "never"}


@agent.workflow(**OPTIONS)
async def ship(flow: Flow, timeout: float = 3600):
    stamp = await flow.step("stamp", lambda: uuid.uuid4().hex)
    await flow.call("write", {"value": stamp}, undo=("write", {"value": "back"}))
    parcel = await flow.wait("go", timeout=timeout)
    return {"stamp": stamp, "parcel": parcel, "tell": await flow.ask("Tell the customer?", bool)}


@agent.workflow(**OPTIONS)
async def remind(flow: Flow, every: float):
    began = await flow.now()
    for _ in range(2):
        await flow.race(flow.sleep(every), flow.wait("go", timeout=100 * every + 3600))
    return {"periods": ((await flow.now()) - began).total_seconds() // every}


@agent.workflow(**OPTIONS)
async def pack(flow: Flow, gate: str):
    try:
        await flow.call("write", {"value": "first"}, key="first")
        return await flow.call("read", {"value": "held", "gate": gate}, key="held")
    except BaseException:
        await flow.call("write", {"value": "cleanup"}, key="cleanup")
        raise


@agent.workflow(**OPTIONS)
async def pay(flow: Flow):
    await flow.step("charge", asyncio.Event().wait)
