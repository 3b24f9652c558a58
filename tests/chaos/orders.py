"""The tasks of a chaos run that branch, loop, sleep, wait and undo, and their checker. Pure."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from tests.chaos.check import Violation
from tests.probing import plan, step

BOOKINGS = ("each[0]", "each[2]", "each[3]", "sub.inner", "z")
"""As a Result names them, in the order in which they are made, but that items run side by side."""


class Order(NamedTuple):
    task_id: str
    task: dict
    fails: bool
    cancel_after: float | None
    race_after: float
    """When the signal is sent that races a timeout."""
    is_retried: bool


@dataclass
class Told:
    """What the caller of an order, or of its retry, was told."""

    order: Order
    task_id: str
    result: dict | None = None
    signals: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By signal id: `stored` or an error's code, for each time that it was sent."""


def draw_order(rng, task_id):
    def book(step_id, name):
        given = {"order": task_id, "name": name, "seconds": rng.choice([0, 0.05, 0.4])}
        undo = {"capability": "unbook", "input": given | {"receipt": "${output.receipt}"}}
        return step(step_id, "book", **given) | {"undo": undo}

    def wait(step_id, signal, **more):
        return {"id": step_id, "wait": {"signal": signal, **more}}

    fails = rng.random() < 0.5
    task = plan(
        wait("raced", "race", timeout=0.5, optional=True),
        step("found", "look", seconds=0, after=[0, 1, 2, 3]),
        book("each", "each[${index}]") | {"for_each": "${found.receipt}", "if": "item != 1", "max_parallel": 2},
        book("never", "never") | {"if": "size(each.items) == 0"},
        {"id": "nap", "sleep": rng.choice([0.1, 1])},
        {"id": "sub", "task": plan(book("inner", "sub.inner"), wait("shipped", "shipped"))},
        wait("first", "note"),
        wait("second", "note"),
        book("z", "z"),
        *([step("s", "stumble", mark=f"{task_id}/s")] if fails else []),
    )
    cancel_after = rng.uniform(0, 4) if rng.random() < 0.2 else None
    return Order(task_id, task, fails, cancel_after, rng.uniform(0, 1), rng.random() < 0.7)


def check_orders(told, ledger, journal, struck_agents):
    """Holds each order's Results against the ledger's bookings and undos, and against what its signals were told."""
    parents = {each["subject"]: each["data"].get("parent") for each in journal if each["type"] == "taskyard.start"}
    finished = {each["subject"]: each["time"] for each in journal if each["type"] == "taskyard.finish"}
    lines = defaultdict(list)
    for line in ledger:
        if line["what"] in ("booked", "unbooked"):
            parent = parents.get(line["task"])
            lines[parent["task_id"] if parent else line["task"]].append(line)
    for each in told:
        if each.result is None:
            yield Violation("lost", f"{each.task_id} got no Result")
        elif each.result["status"] != "rejected":
            finished_at = datetime.fromisoformat(finished[each.task_id]).timestamp()
            yield from _ending(each)
            yield from _undos(each, lines[each.task_id], finished_at, struck_agents)
            yield from _signals(each)
        elif each.task_id == each.order.task_id or each.result["error"]["code"] not in (
            "outcome_unknown",
            "invalid_task",
        ):
            yield Violation("retry refused", f"{each.task_id} was refused: {each.result['error']}")
    yield from _repeats([line for own in lines.values() for line in own])


def _ending(told):
    result = told.result
    is_meant = told.order.fails and result["results"].get("s", {}).get("error") and result["error"]
    is_explained = (is_meant and result["error"]["code"] == "no_data") or "outcome_unknown" in str(result)
    if result["status"] != "completed" and not (is_explained or told.order.cancel_after is not None):
        yield Violation("failure", f"{told.task_id} ended {result['status']}: {result['error']}")


def _undos(told, lines, finished_at, struck_agents):
    result, name = told.result, told.task_id
    booked, unbooked = ([line for line in lines if line["what"] == what] for what in ("booked", "unbooked"))
    undone = {line["receipt"] for line in unbooked}
    if result["status"] == "completed":
        if unbooked or sorted(line["name"] for line in booked) != sorted(BOOKINGS):
            yield Violation("wrong steps", f"{name} completed with {[(it['what'], it['name']) for it in lines]}")
        return
    named = " ".join(result["warnings"]).replace(",", " ").replace(". ", " ").removesuffix(".").split()
    for line in booked:
        if line["receipt"] not in undone and line["name"] not in named:
            yield Violation("not undone", f"{line['name']} of {name} stands, and its Result does not say so")
    for claimed in (each for each, undo in result["undone"].items() if undo["success"]):
        if all(line["name"] != claimed for line in unbooked):
            yield Violation("not undone", f"{name} says that {claimed} was undone, and the ledger does not")
    if undone - {line["receipt"] for line in booked}:
        yield Violation("wrong undo", f"{name} undid something that it had not booked")
    # A frozen agent may wake, and finish its call, at any time.
    timely = [line for line in unbooked if line["pid"] not in struck_agents]
    stages = [line["name"].partition("[")[0] for line in timely]
    if stages != sorted(stages, key=["z", "sub.inner", "each", "never"].index):
        yield Violation("wrong undo", f"{name} was undone in the order {stages}")
    if any(line["at"] > finished_at for line in timely):
        yield Violation("wrong undo", f"{name} ran an undo after its finish")


def _repeats(lines):
    booked = [line for line in lines if line["what"] == "booked"]
    undone = Counter(line["receipt"] for line in lines if line["what"] == "unbooked")
    standing = Counter((line["order"], line["name"]) for line in booked if not undone[line["receipt"]])
    for what, count in (*undone.items(), *standing.items()):
        if count > 1:
            yield Violation("effect twice", f"{what} took effect, or was undone, {count} times")
    for key, count in Counter(line["key"] for line in lines).items():
        if count > 1:
            yield Violation("idempotency key", f"{key} was given to {count} bookings or undos")


def _signals(told):
    """Each signal's data is its id, which begins with its task's. A retry also shows the waits that it took over."""
    steps = told.result["results"]
    steps = steps | ((steps.get("sub", {}).get("output") or {}).get("results") or {})
    outputs = {
        name: steps[name]["output"]
        for name in ("raced", "shipped", "first", "second")
        if steps.get(name, {}).get("success")
    }
    own = f"{told.task_id}/"
    taken = [each["data"] for each in outputs.values() if each["received"] and each["data"].startswith(own)]
    notes = [each.removeprefix(own) for each in taken if "note" in each]
    if notes != ["note-1", "note-2"][: len(notes)]:
        yield Violation("signal", f"{told.task_id} took {notes}")
    for signal_id in taken:
        if set(told.signals[signal_id]) - {"stored"}:
            yield Violation("signal", f"{signal_id} was taken, and its sender was told {told.signals[signal_id]}")
    if "stored" in told.signals[f"{own}race"] and "raced" in outputs and not outputs["raced"]["received"]:
        yield Violation("signal", f"{own}race was stored, and its wait timed out")
