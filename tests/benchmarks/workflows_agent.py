"""The workflows that `workflows` measures. Each gives the sum of what its calls gave."""

from taskyard import Agent, Flow

RUN = {"scope": "bench:run", "text": "never"}

agent = Agent("bench-workflows")


async def echo(flow, value):
    return (await flow.call("echo", {"value": value}))["value"]


async def same(value: int) -> int:
    return value


@agent.workflow(**RUN)
async def bench_calls(flow: Flow, count: int, then_wait: bool = False) -> int:
    """Call a tool, time after time."""
    total = sum([await echo(flow, number) for number in range(count)])
    if then_wait:
        await flow.wait("go")
    return total


@agent.workflow(**RUN)
async def bench_steps(flow: Flow, count: int) -> int:
    """Run a local step that is not idempotent, time after time."""
    return sum([await flow.step("same", same, number) for number in range(count)])


@agent.workflow(**RUN)
async def bench_signals(flow: Flow, count: int) -> int:
    """Wait for a signal and call a tool, time after time."""
    return sum([await echo(flow, await flow.wait("next")) for _ in range(count)])


@agent.workflow(**RUN)
async def bench_map(flow: Flow, count: int) -> int:
    """Call a tool in each branch of a map."""
    return sum(await flow.map(lambda number: echo(flow, number), range(count)))
