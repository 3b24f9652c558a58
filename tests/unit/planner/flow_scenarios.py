"""Random plans with every kind of step, nested in each other, and what each plan should do if nothing goes wrong.

Step ids are unique at every depth. Each loop's items are `<at>_<index>`, where `at` is the item of the loop around it.
So a step's id and its `at` name one run of it, and every tool is given both.
"""

from dataclasses import dataclass, field
from random import Random

from taskyard.contract.manifest import ToolRef
from taskyard.contract.steps.timing import rfc3339
from tests.unit.planner.planner import EPOCH, tool
from tests.unit.planner.scenarios import SECRET

YEAR = 365 * 24 * 3600
LISTED = 3
"""The length of the list in each tool's output."""
SPAWNED_AT = "<at>"
"""In a task for `ctx.run`, the tool puts its own `at` in place of this."""
_MOST_RUNS = 14


@dataclass(eq=False)
class Node:
    """What is known of a step, apart from the code under test."""

    name: str
    kind: str
    """`read`, `write`, `put` (an idempotent write), `spawn`, `task`, `sleep` or `wait`."""
    above: "Node | None"
    wire: dict = field(default_factory=dict)
    follows: set["Node"] = field(default_factory=set)
    """The steps of its own task that must have ended before it starts."""
    refers_to: set["Node"] = field(default_factory=set)
    condition: bool = True
    indexes: list[int] | None = None
    """For a loop: the items that are taken."""
    inner: list["Node"] = field(default_factory=list)
    spawns: dict | None = None
    breaks: bool = False
    """Its tool always fails, until the task is retried."""
    is_undo_denied: bool = False

    @property
    def is_taken(self):
        return self.condition and all(other.is_taken for other in self.refers_to if other.above is self.above)

    @property
    def lineage(self):
        """The steps that hold this one, outermost first, and then itself."""
        return [*(self.above.lineage if self.above else ()), self]

    def runs(self, at=""):
        """Each run of this step, and of those within it, in a task that completes."""
        places = [at] if self.indexes is None else [f"{at}_{index}" for index in self.indexes]
        for place in places if self.is_taken else ():
            yield self, place
            for inner in self.inner:
                yield from inner.runs(place)


@dataclass
class FlowScenario:
    """The fields that `Scenario` has too mean the same."""

    task: dict
    steps: list[Node]
    nodes: dict[str, Node]
    tools: dict[str, list[ToolRef]]
    budget: dict | None
    retries: int
    failures: float
    crashes: float
    losses: float
    cancels: float
    splits_appends: bool
    force: bool
    seed: int

    @property
    def tools_by_name(self):
        return {tool.name: tool for offered in self.tools.values() for tool in offered}

    @property
    def runs(self):
        return [run for step in self.steps for run in step.runs()]


def flow_scenario(seed):
    random = Random(f"plan {seed}")
    while True:
        writer = _Writer(random)
        task, steps = writer.task(None, "", [])
        if 2 <= sum(1 for step in steps for _ in step.runs()) <= _MOST_RUNS:
            break
    pick = random.choice
    return FlowScenario(
        task=task,
        steps=steps,
        nodes=writer.nodes,
        tools=writer.tools,
        budget=pick([None] * 10 + [{"seconds": 1}, {"seconds": 4}, {"seconds": 15}, {"steps": 3}, {"usd": 2}]),
        retries=pick([0, 1, 2]),
        failures=pick([0.0, 0.0, 0.1, 0.3]),
        crashes=pick([0.0, 0.003, 0.02]),
        losses=pick([0.0, 0.01, 0.05]),
        cancels=pick([0.0, 0.0, 0.04]),
        splits_appends=pick([True, False]),
        force=pick([True, False, False]),
        seed=seed,
    )


class _Writer:
    def __init__(self, random):
        self.nodes, self.tools = {}, {}
        self._random = random
        self._pick = random.choice

    def task(self, above, at, visible):
        """A task and its steps. `visible` are the tool steps above it that references can reach."""
        parallel, steps = self._chance(0.4), []
        for _ in range(self._random.randint(1, 3) if above else self._random.randint(2, 5)):
            readable = [step for step in steps if step.kind in ("read", "write", "put") and step.indexes is None]
            node = self._step(above, at, [*visible, *readable])
            needed = [step for step in steps if self._chance(0.3)]
            node.wire["needs"] = [step.name for step in needed]
            node.follows = {*needed, *(node.refers_to & set(steps))} if parallel else set(steps)
            steps.append(node)
        if self._chance(0.15 if above else 0.6):
            steps.append(self._last_step(above, at, steps))
        task = {"steps": [step.wire for step in steps], "parallel": parallel}
        return task | ({"on_failure": "continue"} if self._chance(0.2) else {}), steps

    def _step(self, above, at, visible):
        depth = len(above.lineage) if above else 0
        kinds = ["write"] * 4 + ["put", "put", "read", "sleep", "wait", "wait"]
        kind = self._pick(kinds + ["task", "task", "task", "spawn"] * (depth < 2))
        node = self.nodes[name] = Node(name := f"s{len(self.nodes)}", kind, above, {"id": name})
        if self._chance(0.2):
            self._add_condition(node, visible)
        if kind == "sleep":
            soon = [0, 0.3, 5, rfc3339(EPOCH + 3)]
            node.wire["sleep"] = self._pick(soon + [86400, YEAR] * self._may_be_long(node))
            return node
        if kind == "wait":
            node.wire["wait"] = self._wait(node, at, visible)
            return node
        if self._chance(0.3):
            self._add_loop(node, at, visible)
            at = "${item}"
        if kind == "task":
            node.wire["task"], node.inner = self.task(node, at, visible)
        else:
            self._add_call(node, at, visible)
        if self._chance({"write": 0.75, "put": 0.75, "read": 0}.get(kind, 0.2)):
            self._add_undo(node)
        if self._chance(0.05):
            node.wire["budget"] = self._pick([{"steps": 1}, {"seconds": 2}])
        return node

    def _last_step(self, above, at, steps):
        """One that fails once all the others are done, when there is the most to undo."""
        name = f"s{len(self.nodes)}"
        node = self.nodes[name] = Node(name, "read", above, {"id": name, "needs": [step.name for step in steps]})
        self._add_call(node, at, [])
        node.follows, node.breaks = set(steps), True
        return node

    def _refer(self, node, visible):
        source = self._pick(visible)
        for holder in node.lineage:
            holder.refers_to.add(source)
        return source

    def _add_condition(self, node, visible):
        node.condition = self._chance(0.6)
        sign = "!=" if node.condition else "=="
        if visible:
            name = self._refer(node, visible).name
            node.wire["if"] = self._pick([f'{name}.token {sign} ""', f'size(steps["{name}"].list) {sign} 0'])
        else:
            node.wire["if"] = f"1 {sign} 2"

    def _add_loop(self, node, at, visible):
        # A tool's list continues its own `at`, so only a step of the same task can loop over it.
        siblings = [other for other in visible if other.above is node.above]
        if siblings and self._chance(0.5):
            count, node.wire["for_each"] = LISTED, f"${{{self._refer(node, siblings).name}.list}}"
        else:
            count = self._pick([0, 1, 2, 2, 3, 4])
            node.wire["for_each"] = [f"{at}_{index}" for index in range(count)]
        node.indexes = list(range(count))
        node.wire["max_parallel"] = self._pick([1, 2, 2, 8])
        if "if" not in node.wire and self._chance(0.3):
            node.wire["if"], node.indexes = "index != 1", [index for index in node.indexes if index != 1]

    def _add_call(self, node, at, visible):
        given = {"at": at, "password": f"{SECRET}-in-{node.name}"}
        if visible and self._chance(0.4):
            given["note"] = f"Bearer ${{{self._refer(node, visible).name}.token}}"
        node.wire |= {"capability": node.name, "input": given}
        node.breaks = self._chance(0.04)
        risks = ["low"] if node.kind in ("read", "spawn") else ["medium"] * 5 + ["high"]
        count = self._pick([1, 1, 2])
        self.tools[node.name] = [self._tool(f"{node.name}-{n}", risks, node.kind != "write") for n in range(count)]
        if node.kind == "spawn":
            node.spawns, node.inner = self.task(node, SPAWNED_AT, [])

    def _add_undo(self, node):
        name = f"undo-{node.name}"
        given = {"receipt": "${output.receipt}", "note": "Bearer ${output.token}"}
        if node.kind == "task":
            given = {"receipt": "${output.task_id}"}
        node.wire["undo"] = {"capability": name, "input": given | {"password": f"{SECRET}-in-{name}"}}
        node.is_undo_denied = self._chance(0.03)
        self.tools[name] = [self._tool(f"{name}-0", ["medium"] * 5 + ["high"], self._chance(0.5))]

    def _wait(self, node, at, visible):
        wait = {"signal": self._pick(["shared", "shared", node.name, f"{node.name}{at}"])}
        if timeout := self._pick([1, 6, 20] + [None, YEAR] * self._may_be_long(node)):
            wait["timeout"] = timeout
        if self._chance(0.7):
            wait["optional"] = True
        if self._chance(0.3):
            wait["schema"] = {"type": "object", "properties": {"fits": {"const": True}}}
        if self._chance(0.3):
            wait["question"] = f"Is ${{{self._refer(node, visible).name}.token}} right?" if visible else "Go on?"
        return wait

    def _may_be_long(self, node):
        """A tool that calls `ctx.run` runs on meanwhile, so nothing below one can wait for days."""
        return all(holder.kind != "spawn" for holder in node.lineage)

    def _tool(self, name, risks, idempotent):
        details = {"agent": self._pick(["east", "west"]), "risk": self._pick(risks), "idempotent": idempotent}
        cost = self._pick([0.0] * 7 + [1.0])
        return tool(name, **details, retries=self._pick([0, 2]), cost_usd=cost, secret=["password", "token"])

    def _chance(self, share):
        return self._random.random() < share
