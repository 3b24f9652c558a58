"""The tasks of a chaos run that are workflows, and their checker. Pure."""

from collections import Counter, defaultdict
from itertools import combinations

from tests.chaos.check import Violation
from tests.chaos.orders import Order
from tests.probing import plan, step

BOOKINGS = ("a", "each-0", "each-1", "each-2", "inner", "z")
STAMPS = ("first", "beside", "last")
"""The local steps that are not idempotent."""


class Errand(Order):
    """An order that is written as a workflow. Its caller sends it the same signals."""


def draw_errand(rng, task_id):
    fails = rng.random() < 0.3
    pauses = {name: rng.choice([0, 0.05, 0.4]) for name in (*BOOKINGS, *STAMPS, "square")}
    job = {"mark": task_id, "pauses": pauses | {"nap": rng.choice([0.1, 1])}, "fails": fails}
    # A retry is refused if it would repeat a stamp, which has no undo. So some make none after their first booking.
    job["stamps"] = STAMPS[:1] if rng.random() < (0.7 if fails else 0.2) else STAMPS
    task = plan(step("w", "errand", job=job, continues=rng.random() < 0.3))
    cancel_after = rng.uniform(0, 4) if rng.random() < 0.15 else None
    return Errand(task_id, task, fails, cancel_after, rng.uniform(0, 1), rng.random() < 0.7)


def check_errands(told, ledger, journal, struck_agents):
    """Holds each workflow's Result against its lines in the ledger. `check_orders` finds repeated bookings."""
    lines, by_errand = defaultdict(list), defaultdict(list)
    for line in ledger:
        if "order" in line:
            lines[line["task"]].append(line)
            by_errand[line["order"]].append(line)
    for event in journal:
        if event["type"] == "taskyard.suspend" and event["data"]["reason"] == "code":
            yield Violation("waited for code", f"{event['subject']}: {event['data'].get('differs')}")
    for each in told:
        own, result = lines[each.task_id], each.result
        yield from _local_steps(each.task_id, own)
        if result is None:
            yield Violation("lost", f"{each.task_id} got no Result")
        elif result["status"] == "completed":
            yield from _output(each, by_errand[each.order.task_id])
        elif result["status"] != "rejected":
            yield from _failure(each, own, struck_agents)
            yield from _undos(each, own, struck_agents)
        elif each.task_id == each.order.task_id or result["error"]["code"] not in ("outcome_unknown", "invalid_task"):
            yield Violation("retry refused", f"{each.task_id} was refused: {result['error']}")
    for name, own in by_errand.items():
        # It comes before all that is undone, so a retry takes it over.
        if len({line["task"] for line in _those(own, "stamped") if line["name"] == "first"}) > 1:
            yield Violation("effect twice", f"the retry of {name} ran its first local step again")


def _those(lines, what):
    return [line for line in lines if line["what"] == what]


def _local_steps(task_id, lines):
    for name, count in Counter(line["name"] for line in _those(lines, "stamped")).items():
        if count > 1:
            yield Violation("effect twice", f"the local step {name} of {task_id} ran {count} times")
    keys = {(line["name"], line["key"]) for line in _those(lines, "squared")}
    if not len(keys) == len({name for name, _ in keys}) == len({key for _, key in keys}):
        yield Violation("idempotency key", f"the local steps of {task_id} had the keys {sorted(keys)}")
    if _those(lines, "cancelled") or any(line["name"] == "unloaded" for line in _those(lines, "booked")):
        yield Violation("acted on a handover", f"{task_id} saw a cancel, or made a call as it was let go")


def _output(told, lines):
    """It is a clean run's, with the receipts of the effects that stand."""
    output = dict(told.result["results"]["w"]["output"])
    undone = {line["receipt"] for line in _those(lines, "unbooked")}
    standing = [line for line in _those(lines, "booked") if line["receipt"] not in undone]
    receipts = {line["name"]: line["receipt"] for line in (*standing, *_those(lines, "stamped"))}
    stamps = told.order.task["steps"][0]["input"]["job"]["stamps"]
    if set(receipts) != {*BOOKINGS, *stamps} or output.pop("receipts") != receipts:
        yield Violation("wrong steps", f"{told.task_id} gave other receipts than the ledger has: {receipts}")
        return
    # Unless it was undone, the first task leaves its signals to its retry, where they come first.
    senders = [told.task_id] if undone else list(dict.fromkeys([told.order.task_id, told.task_id]))
    notes = [f"{sender}/note-{number}" for sender in senders for number in (1, 2)]
    winner = output["winner"]
    allowed = {
        "winner": [None, *(f"{sender}/race" for sender in senders)],
        "squares": [[0, 1, 4]],
        "echoes": [[winner, True]],
        "shipped": [f"{sender}/shipped" for sender in senders],
        "notes": [list(pair) for pair in combinations(notes, 2) if pair[0].endswith("note-1")],
    }
    if any(output[name] not in values for name, values in allowed.items()):
        yield Violation("wrong output", f"{told.task_id} gave {output}")
    elif set(told.signals.get(winner, ())) - {"stored"}:
        yield Violation("signal", f"{winner} was taken, and its sender was told {told.signals[winner]}")


def _failure(told, lines, struck_agents):
    result = told.result
    if result["status"] == "cancelled" and told.order.cancel_after is not None:
        return
    code = result["error"]["code"]
    if code != "outcome_unknown" and not (told.order.fails and code == "no_data"):
        yield Violation("failure", f"{told.task_id} ended {result['status']}: {result['error']}")
    for planned in result["plan"]:
        error = result["results"][planned["id"]]["error"]
        if planned.get("local") and error and error["code"] == "outcome_unknown":
            ran = [line for line in _those(lines, "stamped") if line["name"] == planned["local"]]
            if not any(line["pid"] in struck_agents for line in ran or _those(lines, "loaded")):
                yield Violation("unexplained", f"{planned['id']} of {told.task_id} is outcome_unknown with no strike")


def _undos(told, lines, struck_agents):
    result, name = told.result, told.task_id
    booked, unbooked = _those(lines, "booked"), _those(lines, "unbooked")
    undone = {line["receipt"] for line in unbooked}
    for line in booked:
        if line["receipt"] not in undone and f"book[{line['name']}]" not in " ".join(result["warnings"]):
            yield Violation("not undone", f"{line['name']} of {name} stands, and its Result does not say so")
    if undone - {line["receipt"] for line in booked}:
        yield Violation("wrong undo", f"{name} undid something that it had not booked")
    # A frozen agent may wake, and finish its call, at any time.
    stages = [line["name"].partition("-")[0] for line in unbooked if line["pid"] not in struck_agents]
    if stages != sorted(stages, key=["z", "inner", "each", "a"].index):
        yield Violation("wrong undo", f"{name} was undone in the order {stages}")
