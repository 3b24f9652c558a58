"""Runs a crowd of short tasks at once on two real planners, so that each fault strikes many tasks at every stage.

It is the cheap simulation. It holds each journal and each output to the promises, but does not replay after every fact.
"""

import asyncio
import contextlib
from dataclasses import dataclass
from random import Random

from taskyard.bus import jetstream, streams
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.journal import facts
from taskyard.journal.result import result_of
from tests.unit.planner.planner import tool
from tests.unit.planner.scenarios import Scenario, output_of
from tests.unit.planner.simulation import MOST_CRASHES, STUCK_SECONDS, Simulation

_TASKS = 200
_PLANS = 8


@dataclass
class CrowdScenario(Scenario):
    plans: list[dict]
    """Each task of the crowd runs one of these."""

    def task_with(self, step):
        return next(plan for plan in self.plans if any(each["id"] == step for each in plan["steps"]))


def crowd_scenario(seed):
    """Plans of one to three steps. A step may take the output of the one before it, and may be unsafe to repeat."""
    random, plans, tools, needs, inputs = Random(seed), [], {}, {}, {}
    for number in range(_PLANS):
        steps = []
        for place in range(random.choices([1, 2, 3], [6, 2, 1])[0]):
            name = f"p{number}s{place}"
            template, inputs[name], needs[name] = {"place": place}, {"place": place}, []
            if steps and random.random() < 0.7:
                before = steps[-1]["id"]
                template["value"], inputs[name]["value"], needs[name] = (
                    f"${{{before}.value}}",
                    f"${{{before}}}",
                    [before],
                )
            steps.append({"id": name, "capability": name, "input": template})
            tools[name] = [tool(name, idempotent=random.random() < 0.5, secret=["token"])]
        plans.append({"steps": steps, "parallel": random.random() < 0.5})
    return CrowdScenario(
        task={},
        plans=plans,
        tools=tools,
        needs=needs,
        inputs=inputs,
        spawns={},
        seconds=3600.0,
        failures=random.choice([0.0, 0.0, 0.02, 0.1]),
        crashes=0.0004,
        losses=random.choice([0.0, 0.002]),
        cancels=0.0,
        splits_appends=False,
        force=False,
        seed=seed,
    )


class CrowdSimulation(Simulation):
    def _shadowed(self):
        return contextlib.nullcontext()

    def _check(self):
        super()._check()
        for task_id in self.journals:
            result = result_of(self.state(task_id), secrets=True)
            assert result.status == "completed" or self.scenario.failures, "a fault of a planner failed a task"
            for name, step in result.results.items():
                assert not step.success or step.output == output_of(name, self.scenario.inputs[name]), "a wrong output"

    async def _run_tasks(self):
        scenario, queue = self.scenario, self._bus.server.streams[streams.TASKS]
        self._crashes_left = MOST_CRASHES
        for number in range(_TASKS):
            task = self.random.choice(scenario.plans) | {
                "task_id": f"t{number}",
                "budget": {"seconds": scenario.seconds},
            }
            await jetstream.store(self._bus, subjects.submit("me"), encode(task))
            await asyncio.sleep(self.random.random() / 200)
        for _ in range(STUCK_SECONDS * 2):
            await asyncio.sleep(0.5)
            self._raise_if_broken()
            if not queue.messages and all(isinstance(each[-1].fact, facts.Finish) for each in self.journals.values()):
                break
        else:
            raise AssertionError("a task is stuck")
        assert len(self.journals) == _TASKS, "a task was lost"
