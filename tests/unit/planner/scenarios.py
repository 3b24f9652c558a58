"""Random tasks, the tools that they route to, and how hostile the world is."""

from dataclasses import dataclass

from hypothesis import strategies as st

from taskyard.config.settings import Settings
from taskyard.contract.manifest import ToolRef
from tests.unit.planner.planner import tool

SECRET = "hush"
"""Every secret holds this, and nothing else does."""
SETTINGS = Settings(lease_seconds=8, approval_seconds=20, max_crashes=100)


@dataclass
class Scenario:
    task: dict
    tools: dict[str, list[ToolRef]]
    """By step, which is also the capability. As in `needs` and `inputs`, the steps of sub-tasks are here too."""
    needs: dict[str, list[str]]
    """What each step needs or refers to, known apart from the code under test."""
    inputs: dict[str, dict]
    """What each step's tool must be given."""
    spawns: dict[str, dict]
    """The task that a step's idempotent tools ask for with `ctx.run`, at each call."""
    seconds: float
    failures: float
    crashes: float
    """The chance of a kill, a freeze, a stop or a lost connection, before each callback of a planner's work."""
    losses: float
    """The chance that a message is lost."""
    cancels: float
    splits_appends: bool
    """Whether each event is stored by itself, as if it were large, so that a crash can come between any two."""
    force: bool
    seed: int

    @property
    def tools_by_name(self):
        return {tool.name: tool for offered in self.tools.values() for tool in offered}

    def task_with(self, step):
        """The task or the sub-task that has this step."""
        tasks = [self.task, *self.spawns.values()]
        for task in tasks:
            tasks += [each["task"] for each in task["steps"] if "task" in each]
        return next(task for task in tasks if any(each["id"] == step for each in task["steps"]))


def output_of(step, given):
    """A careless tool's: it has a secret of its own, and copies both that and its input elsewhere."""
    token = f"{SECRET}-out-{step}"
    return {"value": f"${{{step}}}", "token": token, "copy": {token: given}}


@st.composite
def scenarios(draw):
    steps, tools, needs, inputs, spawns = [], {}, {}, {}, {}
    for number in range(draw(st.integers(1, 5))):
        name = f"s{number}"
        earlier = st.lists(st.sampled_from(list(needs)), max_size=2, unique=True) if needs else st.just([])
        needed, referred = draw(earlier), draw(earlier)
        template = {"password": f"{SECRET}-in-{name}"}
        inputs[name] = dict(template)
        for other in referred:
            if other in tools:
                template[other] = [f"${{{other}.value}}", f"Bearer ${{{other}.token}}"]
                inputs[name][other] = [f"${{{other}}}", f"Bearer {SECRET}-out-{other}"]
            else:
                template[other], inputs[name][other] = f"${{{other}.status}}", "completed"
        needs[name] = [*needed, *referred]
        if draw(st.sampled_from([False] * 5 + [True])):
            task = draw(_subtask(name, template, inputs[name], tools, inputs))
            if draw(st.booleans()):
                task = {"steps": [{"id": f"{name}-middle", "task": task}], "parallel": False}
            steps.append({"id": name, "needs": needed, "task": task})
            continue
        if draw(st.sampled_from([False] * 7 + [True])):
            spawns[name] = draw(_subtask(name, {}, {}, tools, inputs))
        steps.append({"id": name, "needs": needed, "capability": name, "input": template})
        tools[name] = [draw(_tools(f"{name}-{rank}")) for rank in range(draw(st.sampled_from([2, 1, 3] * 4 + [0])))]
    parallel = draw(st.booleans())
    return Scenario(
        task={
            "steps": draw(st.permutations(steps)) if parallel else steps,
            "parallel": parallel,
            "on_failure": draw(st.sampled_from([None, "continue"])),
        },
        tools=tools,
        needs=needs,
        inputs=inputs,
        spawns=spawns,
        seconds=draw(st.sampled_from([3600.0, 3600.0, 3600.0, 15.0, 1.0])),
        failures=draw(st.sampled_from([0.5, 0.2, 0.8, 0.0])),
        crashes=draw(st.sampled_from([0.02, 0.0, 0.08])),
        losses=draw(st.sampled_from([0.02, 0.0, 0.08])),
        cancels=draw(st.sampled_from([0.0, 0.0, 0.08])),
        splits_appends=draw(st.booleans()),
        force=draw(st.booleans()),
        seed=draw(st.integers(0, 2**32)),
    )


@st.composite
def _subtask(draw, name, template, filled, tools, inputs):
    """A task of one step, which is added to `tools` and `inputs`."""
    inner = f"{name}-inner"
    tools[inner], inputs[inner] = [draw(_tools(f"{inner}-0"))], filled
    return {"steps": [{"id": inner, "capability": inner, "input": template}], "parallel": False}


def _tools(name):
    return st.builds(
        tool,
        st.just(name),
        agent=st.sampled_from(["east", "west"]),
        risk=st.sampled_from(["high", "low"]),
        idempotent=st.sampled_from([True, False, True]),
        retries=st.sampled_from([2, 0, 1]),
        cost_usd=st.sampled_from([0.0, 0.0, 2.0]),
        secret=st.just(["password", "token"]),
    )
