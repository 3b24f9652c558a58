"""Restate's handlers, in both forms. Each service is a process: `restate_services NAME HOST PORT`.

- `Task/calls` calls `Echo`, another Python service, for each step, as a Taskyard plan calls an agent.
- `Task/steps` runs each step inside the handler with `ctx.run_typed`, as a Taskyard workflow does with `flow.step`.

In both, a step's result is in Restate's log, and synced, before the next step starts. Nothing limits the steps that
run at once. The kill ends the process of `Task`, which the harness starts again. Restate's server lives on, and
retries each invocation after its default pauses: 0.5 s, and then twice as long each time.
"""

import asyncio
import logging
import sys

import restate
import uvloop

task, tools = restate.Service("Task"), restate.Service("Echo")


async def give_back(value: str, delay_ms: int) -> str:
    if delay_ms:
        await asyncio.sleep(delay_ms / 1000)
    return value


@tools.handler()
async def echo(ctx: restate.Context, step: dict) -> str:
    return await give_back(step["value"], step["delay_ms"])


async def results(futures: list[restate.RestateDurableFuture[str]]) -> list[str]:
    if len(futures) > 1:
        await restate.gather(*futures)
    return [await future for future in futures]


@task.handler()
async def calls(ctx: restate.Context, given: dict) -> list[str]:
    values, delay_ms = given["values"], given["delay_ms"]
    for _ in range(given["length"]):
        values = await results([ctx.service_call(echo, {"value": value, "delay_ms": delay_ms}) for value in values])
    return values


@task.handler()
async def steps(ctx: restate.Context, given: dict) -> list[str]:
    values, delay_ms = given["values"], given["delay_ms"]
    for _ in range(given["length"]):
        # Given the type, the SDK need not read the function's signature at each step.
        options = restate.RunOptions(type_hint=str)
        values = await results([ctx.run_typed("echo", give_back, options, value, delay_ms) for value in values])
    return values


if __name__ == "__main__":
    name, host, port = sys.argv[1:]
    logging.disable(logging.INFO)  # uvicorn would log each request.
    uvloop.run(restate.serve(restate.app([{"Task": task, "Echo": tools}[name]]), host=host, port=int(port)))
