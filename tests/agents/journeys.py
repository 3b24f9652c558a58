"""Workflows for tests of faults. They write to the probe's ledger, and can be held at its gates."""

import asyncio
import json
import os
from pathlib import Path

from taskyard import Agent, Flow, ToolError

FOLDER = Path(os.environ["TASKYARD_DATA"])
RUN = {"scope": "journeys:run", "text": "never"}

agent = Agent("journeys", concurrency=1)


def note(flow, step, what):
    with (FOLDER / "ledger.jsonl").open("a") as ledger:
        ledger.write(json.dumps({"task": flow.task_id, "step": step, "what": what, "pid": os.getpid()}) + "\n")


async def work(flow, name, gate):
    note(flow, name, "began")
    while gate and not (FOLDER / gate).exists():  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    note(flow, name, "ended")
    return name


@agent.workflow(**RUN)
async def journey(flow: Flow, held_in: str):
    """Is held in `call`, `once` or `again` until the gate of its task's name opens, or else in `wait`."""
    gates = dict.fromkeys(("call", "once", "again"), "") | {held_in: flow.task_id}
    note(flow, "top", "loaded")
    try:
        await flow.call("write", {"value": "first"}, key="first")
        results = [(await flow.call("write", {"value": "call", "gate": gates["call"]}, key="call"))["value"]]
        try:
            results.append(await flow.step("once", lambda: work(flow, "once", gates["once"])))
        except ToolError as error:
            results.append(error.code)
        results.append(await flow.step("again", lambda: work(flow, "again", gates["again"]), idempotent=True))
        if held_in == "wait":
            await flow.wait("go")
        return results
    except (Exception, asyncio.CancelledError) as error:
        note(flow, type(error).__name__, "caught")
        raise
    finally:
        await flow.call("write", {"value": "finally"}, key="finally")


@agent.tool(**RUN)
async def double(number: int) -> int:
    return 2 * number


@agent.workflow(**RUN)
async def quadruple(flow: Flow, number: int) -> int:
    return await flow.call("double", {"number": await flow.call("double", {"number": number})})


@agent.workflow(**RUN)
async def octuple(flow: Flow, number: int) -> int:
    return await flow.call("double", {"number": await flow.call("quadruple", {"number": number})})


@agent.workflow(**RUN)
async def fatal(flow: Flow):
    await flow.call("write", {"value": "first"}, key="first", undo=("write", {"value": "back"}))

    def die():
        note(flow, "die", "died")
        os._exit(1)

    await flow.gather(flow.wait("never"), flow.step("die", die, idempotent=True))
