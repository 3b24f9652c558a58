"""Random workflows. Each is a tree, which `Interpreter` runs on a real Flow and `Model` works out with no engine.

Every node takes a number, the carry, and gives the next. So a wrong value in a replay shows in every later input.
"""

import asyncio
import itertools
import zlib
from dataclasses import dataclass, field
from functools import partial

from taskyard import Agent, Flow, ToolError

DAY = 86400
_LEAVES = {
    "write": 9,
    "read": 2,
    "local": 4,
    "sleep": 2,
    "wait": 2,
    "ask": 1,
    "value": 2,
    "progress": 1,
    "idle": 2,
    "shared": 2,
    "deadline": 3,
}
_FAILURES = ("fail", "raise", "timeout", "bad-local")
_FORKS = ("map", "gather", "race", "plain-gather", "task-group")


@dataclass
class Node:
    kind: str
    name: str
    parts: list[list["Node"]] = field(default_factory=list)
    """The branches of a fork, the body of a `map` or a `try`, a body and its `finally`, or a workflow's rounds."""
    keyed: bool = False
    flag: bool = False
    """A write or a workflow has an undo, a local step is idempotent, or a signal comes before its wait."""
    number: int = 0
    """The items of a `map`, the seconds of a sleep, or which kind of value."""

    def walk(self, path=""):
        """Each node from here down, with its label. The label tells the items of a `map` apart."""
        yield self, self.name + path
        for body, inner in self.branches(path):
            for node in body:
                yield from node.walk(inner)

    def branches(self, path):
        if self.kind == "map":
            return [(self.parts[0], f"{path}-{item}") for item in range(self.number)]
        return [(body, path) for body in self.parts]


def random_workflow(random, *, size, failures, undos):
    """`failures` and `undos` are the chances that a call fails, and that a write has an undo."""
    names = (f"n{number}" for number in itertools.count())

    def body(size, depth, *, needs_keys, failures):
        nodes = []
        while size > 0:
            share = random.randint(2, size) if size > 1 and depth < 4 and random.random() < 0.55 else 1
            nodes.append(node(share, depth, needs_keys, failures))
            size -= share
        return nodes

    def node(size, depth, needs_keys, failures):
        made = Node("", next(names), keyed=needs_keys or random.random() < 0.3)
        if size == 1:
            made.kind = random.choices(list(_LEAVES), list(_LEAVES.values()))[0]
            if needs_keys and made.kind in ("value", "progress"):  # They take no key.
                made.kind = "read"
            made.kind = random.choice(_FAILURES) if random.random() < failures else made.kind
            made.flag = random.random() < (undos if made.kind == "write" else 0.4)
            made.number = random.choice([0, 1, DAY])
            return made
        made.kind = random.choice([*_FORKS, "race", "try", "try", "finally", "workflow", "workflow"])
        count = min(size, random.choice([2, 2, 3]))
        inner = partial(body, depth=depth + 1, needs_keys=made.kind in ("plain-gather", "task-group"))
        if made.kind == "try":
            made.parts = [inner(size, needs_keys=needs_keys, failures=max(failures, 0.25))]
        elif made.kind == "finally":
            made.parts = [inner(each, needs_keys=needs_keys, failures=failures) for each in (size - 1, 1)]
        elif made.kind == "map":
            made.number, made.parts = count + random.randint(0, 1), [inner(size // count, failures=failures)]
        else:
            count = random.choice([1, 1, 2]) if made.kind == "workflow" else count
            made.parts = [inner(size // count, failures=failures) for _ in range(count)]
            made.flag = made.kind == "workflow" and random.random() < undos / 2
        return made

    rounds = random.choice([1, 1, 1, 2])
    parts = [body(size // rounds, 0, needs_keys=False, failures=failures) for _ in range(rounds)]
    return Node("workflow", next(names), parts)


def mix(*values):
    return zlib.crc32(repr(values).encode())


flows = Agent("flows")


@flows.workflow(scope="flows:run")
async def job(flow: Flow, name: str, path: str = "", carry: int = 0, round: int = 0) -> int:
    """Run any of the tree's workflows."""
    parts = flow.state.nodes[name + path].parts
    carry = await Interpreter(flow).body(parts[round], path, carry)
    if round + 1 < len(parts):
        flow.continue_as({"name": name, "path": path, "carry": carry, "round": round + 1})
    return carry


class Interpreter:
    def __init__(self, flow):
        self.flow, self.world = flow, flow.state
        self.note = partial(self.world.note_choice, flow.task_id, flow._context.attempt)

    async def body(self, nodes, path, carry):
        for node in nodes:
            label = node.name + path
            key = label if node.keyed else None
            carry = mix(carry, await (self._fork if node.parts else self._leaf)(node, path, label, key, carry))
        return carry

    async def _leaf(self, node, _, label, key, carry):
        flow, given = self.flow, {"label": label, "carry": carry}
        match node.kind:
            case "write":
                undo = ("unwrite", {"label": label, "receipt": "${output}"}) if node.flag else None
                return await self._noting_failure(label, flow.call("write", given, key=key, undo=undo))
            case "read" | "fail":
                return await flow.call(node.kind, given, key=key)
            case "local":
                function = self.world.read if node.flag else partial(self.world.write, flow.task_id)
                step = flow.step("local", function, label, carry, idempotent=node.flag, key=key)
                return await self._noting_failure(label, step)
            case "bad-local":
                return await flow.step("local", self.world.fail, label, carry, idempotent=node.flag, key=key)
            case "sleep":
                return await flow.sleep(node.number, key=key)
            case "idle":  # An await that is not recorded, and takes another time in each replay.
                return await self.world.take_a_while()
            case "wait":
                return await flow.wait(label, timeout=300 * DAY, key=key)
            case "shared":
                return self.note(label, await flow.wait("shared", timeout=300 * DAY, key=key))
            case "deadline":  # A race of calls that are made before it, and so in its own branch.
                rival = flow.sleep(node.number, key=key) if node.flag else flow.call("read", given, key=key)
                return self.note(label, await flow.race(flow.wait(label, timeout=300 * DAY, key=key), rival, key=key))
            case "timeout":
                return await flow.wait("never", timeout=node.number + 1, key=key)
            case "ask":
                return await flow.ask(label, str, timeout=300 * DAY, key=key)
            case "value":
                return self.note(label, str(await {0: flow.now, 1: flow.uuid, DAY: flow.random}[node.number]()))
            case "progress":
                return await flow.progress(label)
        raise ToolError("no_data", f"{label} raised.")

    async def _fork(self, node, path, label, key, carry):
        flow = self.flow
        work = [partial(self.body, body, inner, carry) for body, inner in node.branches(path)]
        match node.kind:
            case "map":
                return await flow.map(lambda run: run(), work, max_parallel=2, key=key)
            case "gather":
                return await flow.gather(*work, key=key)
            case "plain-gather":
                return await asyncio.gather(*(run() for run in work))
            case "task-group":
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(run()) for run in work]
                return [task.result() for task in tasks]
            case "race":
                winner, result, error = await flow.race(*itertools.starmap(_entrant, enumerate(work)), key=key)
                self.note(label, winner)
                if error:
                    raise error
                return result
            case "finally":
                try:
                    return await work[0]()
                finally:
                    await work[1]()
            case "try":
                result = "caught"
                try:
                    result = await work[0]()
                except* ToolError:
                    pass
                return result
        undo = ("unwrite-all", {"name": node.name, "path": path}) if node.flag else None
        return await flow.call("job", {"name": node.name, "path": path, "carry": carry}, key=key, undo=undo)

    async def _noting_failure(self, label, call):
        try:
            result = await call
        except ToolError as error:
            self.note(label, error.code)
            raise
        self.note(label, None)
        return result


def _entrant(index, run):
    async def compete():
        try:
            return index, await run(), None
        except Exception as error:
            return index, None, error

    return compete


class FailedError(Exception):
    pass


class UndecidedError(Exception):
    """The run never got this far."""


class Model:
    """What a tree must give and do. It takes from a run only what the code leaves open: `choices`, by label.

    Those are a race's winner, a random value, which signal a wait took, and the error of a write that was made to fail.
    """

    def __init__(self, choices):
        self.effects = {}
        """By label: the carry of each write that must have happened."""
        self.optional = set()
        """The labels in branches that may have been cut short anywhere."""
        self._choices = choices

    def workflow(self, node, path, carry):
        for body in node.parts:
            carry = self._body(body, path, carry)
        return carry

    def _body(self, nodes, path, carry):
        for node in nodes:
            carry = mix(carry, (self._fork if node.parts else self._leaf)(node, path, node.name + path, carry))
        return carry

    def _leaf(self, node, _, label, carry):
        if node.kind in _FAILURES:
            raise FailedError
        if node.kind in ("write", "local") and (code := self._choice(label)):
            self.optional |= {label} if code != "invalid_input" else set()
            raise FailedError if code in ("invalid_input", "tool_failed", "outcome_unknown") else UndecidedError
        if has_effect(node):
            self.effects[label] = carry
        if node.kind in ("write", "read", "local"):
            return mix(label, carry)
        if node.kind in ("value", "shared", "deadline"):
            return self._choice(label)
        return label if node.kind in ("wait", "ask") else None

    def _fork(self, node, path, label, carry):
        branches = node.branches(path)
        if node.kind == "workflow":
            return self.workflow(node, path, carry)
        if node.kind == "try":
            try:
                return self._body(*branches[0], carry)
            except FailedError:
                return "caught"
        if node.kind == "finally":
            try:
                return self._body(*branches[0], carry)
            finally:
                self._body(*branches[1], carry)
        if node.kind == "race":
            winner = branches.pop(self._choice(label))
            self._cut_short(branches)
            return self._body(*winner, carry)
        results = []
        for branch in branches:
            try:
                results.append(self._body(*branch, carry))
            except (FailedError, UndecidedError) as error:
                results.append(type(error))
        if FailedError in results:
            # `flow.gather` lets all its branches end, and `flow.map` those that had begun.
            sure = {"gather": len(branches), "map": max(2, results.index(FailedError) + 1)}.get(node.kind, 0)
            self._cut_short(branches[sure:])
            raise UndecidedError if UndecidedError in results[:sure] else FailedError
        if UndecidedError in results:
            raise UndecidedError
        return results

    def _cut_short(self, branches):
        for label in (label for body, path in branches for node in body for _, label in node.walk(path)):
            self.optional.add(label)
            self.effects.pop(label, None)

    def _choice(self, label):
        if label not in self._choices:
            raise UndecidedError(label)
        return self._choices[label]


def has_effect(node):
    return node.kind == "write" or (node.kind == "local" and not node.flag)
