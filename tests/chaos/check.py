"""The checker: holds the ledger, the Results, the journal and the audit against one another. Pure.

With the checks in `orders`, `errands`, `schedules` and `limits`, a run fails unless all of this holds:

- Every task got one Result, and has an unbroken journal with one `finish`.
- No effect happened twice, unless it was in doubt and a caller forced it, and then it had the same idempotency key.
- Of a task's retries, one ran. All were refused only where an effect was in doubt and none had `force`.
- No effect happened without a `grant`, or after a failure in a plan that runs in order.
- Every success is in the ledger, and every effect is in a Result.
- The only failures are the intended ones, `outcome_unknown` on agents that were struck, and the steps that those skip.
- An order that did not complete undid each booking once, newest first and before `finish`, or names it in its Result.
- Each signal was taken at most once and in order, and its sender was told the true winner of a race with a timeout.
- A workflow that completed gave a clean run's output. Only an idempotent local step ran twice, and under one key. No
  workflow waited for code, saw a cancel, or made a call as it was let go.
- Each tick of a schedule ran once or is a recorded skip. No run is off its times, or overlapped where it must not.
- Every queued step had its turn. Outside struck replicas, no call was a second ahead of its rate, or shared its key.
- The audit equals the journal, and verifies.
- The queues end empty but for timers that are not due, and no service ended by itself.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import NamedTuple

_PAYING = ("pay", "pay-and-raise")
_MEANT_TO_FAIL = "Meant to fail."


class Retry(NamedTuple):
    origin: str
    """The task that was sent first. Its id begins the marks of all its retries."""
    of: str
    forced: bool


@dataclass
class Evidence:
    answers: dict[str, list[dict]]
    """For each task that was sent, every Result that its caller got."""
    effects: list[dict]
    """The ledger's line for each time that `pay` took effect."""
    journal: list[dict]
    """Events as the stream holds them. The audit alone could hide a fork, since it keeps one event for each id."""
    audit: list[dict]
    verified: bool
    struck_agents: list[int] = field(default_factory=list)
    concurrency: int = 1
    mishaps: list[str] = field(default_factory=list)
    retries: dict[str, Retry] = field(default_factory=dict)
    """Those of the tasks that are retries, the earliest first."""


class Violation(NamedTuple):
    rule: str
    detail: str


def check(evidence):
    histories = defaultdict(list)
    for event in evidence.journal:
        histories[event["subject"]].append(event)
    return [
        *_answers(evidence, histories),
        *_histories(histories),
        *_retries(evidence),
        *_repeats(evidence),
        *_effects(evidence),
        *_steps(evidence),
        *_audit(evidence),
        *(Violation("mishap", mishap) for mishap in evidence.mishaps),
    ]


def steps_of(evidence, task_ids=None):
    """Each step of each Result and of its sub-tasks: (that Result, the step's name, its mark, how it ended)."""

    def walk(result, path):
        for name, step in result["results"].items():
            yield result, name, f"{path}/{name}", step
            if child := _child(step):
                yield from walk(child, f"{path}/{name}")

    for task_id in evidence.answers if task_ids is None else task_ids:
        if answers := evidence.answers[task_id]:
            yield from walk(answers[0], evidence.retries[task_id].origin if task_id in evidence.retries else task_id)


def unknown_marks(evidence, task_ids=None):
    steps = steps_of(evidence, task_ids)
    return {mark for _, _, mark, step in steps if step["tool"] in _PAYING and _code(step) == "outcome_unknown"}


def _in_doubt(step):
    """Whether it failed in a way that may leave an effect behind."""
    if step["success"]:
        return False
    return _code(step) == "outcome_unknown" or (step["tool"] in ("pay-and-raise", "flow") and _code(step) != "skipped")


def _child(step):
    return step["output"] if isinstance(step["output"], dict) and "results" in step["output"] else None


def _code(step):
    return step["error"]["code"] if step["error"] else None


def _answers(evidence, histories):
    for task_id, answers in evidence.answers.items():
        finishes = [event["data"]["status"] for event in histories.get(task_id, ()) if _is(event, "finish")]
        if not answers:
            yield Violation("lost", f"{task_id} got no Result")
        elif any(answer != answers[0] for answer in answers):
            yield Violation("two results", f"{task_id} got different Results")
        elif answers[0]["status"] == "rejected" and task_id in evidence.retries:
            if task_id in histories:
                yield Violation("two results", f"{task_id} was answered rejected, and ran")
        elif answers[0]["status"] not in finishes:
            yield Violation("lost", f"{task_id} was answered {answers[0]['status']}, and its journal has {finishes}")
        elif answers[0]["status"] != "completed" and all(step["success"] for step in answers[0]["results"].values()):
            yield Violation("failure", f"{task_id} ended {answers[0]['status']} with no step to blame")


def _histories(histories):
    for task_id, events in histories.items():
        if [event["seq"] for event in events] != list(range(1, len(events) + 1)):
            yield Violation("forked journal", f"{task_id} has the events {[event['seq'] for event in events]}")
        if (count := sum(_is(event, "finish") for event in events)) != 1 or not _is(events[-1], "finish"):
            yield Violation("not one finish", f"{task_id} has {count}, and ends with {events[-1]['type']}")


def _retries(evidence):
    """Of the retries of one task, one runs. All are refused only if an effect is in doubt and none has force."""
    groups = defaultdict(list)
    for task_id, retry in evidence.retries.items():
        groups[retry] += evidence.answers[task_id][:1]
    for retry, results in groups.items():
        refusals = [_code(result) for result in results if result["status"] == "rejected"]
        if (ran := len(results) - len(refusals)) > 1:
            yield Violation("retried twice", f"{retry.of} has {ran} retries that ran")
        doubt = not retry.forced and any(_in_doubt(step) for *_, step in steps_of(evidence, [retry.of]))
        if wrong := set(refusals) - {"conflict" if ran else "outcome_unknown" if doubt else None}:
            yield Violation("retry refused", f"{retry} was refused with {wrong}")


def _effects_by_task(evidence):
    """For each mark, (the task that a caller sent, the effect), in the order in which those tasks were sent.

    The ledger's order will not do: a frozen agent may wake, and pay, after the retry has.
    """
    parents = {
        event["subject"]: event["data"]["parent"]["task_id"]
        for event in evidence.journal
        if _is(event, "start") and event["data"].get("parent")
    }

    def sent_as(task_id):
        return sent_as(parents[task_id]) if task_id in parents else task_id

    order = {task_id: n for n, task_id in enumerate(evidence.retries)}
    by_mark = defaultdict(list)
    for effect in sorted(evidence.effects, key=lambda effect: order.get(sent_as(effect["task"]), -1)):
        by_mark[effect["mark"]].append((sent_as(effect["task"]), effect))
    return dict(by_mark)


def _repeats(evidence):
    """No effect happens twice unless a person asked, and then it has the same idempotency key."""
    for mark, times in _effects_by_task(evidence).items():
        if not all(_was_asked_for(evidence, *earlier, later) for earlier, (later, _) in pairwise(times)):
            yield Violation("effect twice", f"{mark} took effect in {', '.join(task_id for task_id, _ in times)}")
        elif len({effect["key"] for _, effect in times}) > 1:
            yield Violation("idempotency key", f"{mark} was repeated by force under another key")
    by_key = defaultdict(set)
    for effect in evidence.effects:
        by_key[effect["key"]].add(effect["mark"])
    for key, marks in by_key.items():
        if len(marks) > 1:
            yield Violation("idempotency key", f"{key} was given to {', '.join(sorted(marks))}")


def _was_asked_for(evidence, earlier, effect, later):
    """Force asks for one more try at an effect that is in doubt, and for none at one that succeeded."""
    if later == earlier or later not in evidence.retries or not evidence.retries[later].forced:
        return False
    succeeded = any(mark == effect["mark"] and step["success"] for _, _, mark, step in steps_of(evidence, [earlier]))
    # A flow that fails shows none of its payments, so the ledger must give a reason for doubt too.
    return not succeeded and (effect["raises"] or effect["pid"] in evidence.struck_agents)


def _effects(evidence):
    grants = {
        (event["subject"], event["data"]["step"], event["data"]["attempt"])
        for event in evidence.audit
        if _is(event, "grant") and event["data"]["tool"] in _PAYING
    }
    told = {mark for _, _, mark, step in steps_of(evidence) if step["success"] or _in_doubt(step)}
    failed_flows = {mark for _, _, mark, step in steps_of(evidence) if step["tool"] == "flow" and _in_doubt(step)}
    for effect in evidence.effects:
        if (effect["task"], effect["step"], effect["attempt"]) not in grants:
            yield Violation("no grant", f"{effect['mark']} took effect with no grant in the audit")
        if effect["mark"] not in told and effect["mark"].rpartition("/")[0] not in failed_flows:
            yield Violation("untold effect", f"{effect['mark']} took effect, and no Result says that it may have")


def _steps(evidence):
    receipts = {(effect["mark"], effect["receipt"]) for effect in evidence.effects}
    paid = _effects_by_task(evidence)
    parallel = {event["subject"] for event in evidence.journal if _is(event, "plan") and event["data"].get("parallel")}
    for result, name, mark, step in steps_of(evidence):
        after_failure = result.get("task_id") not in parallel and _follows_a_failure(result, name)
        if step["tool"] in _PAYING and after_failure and _code(step) != "skipped":
            yield Violation("went on", f"{mark} ran after a step before it had failed")
        if step["success"]:
            if step["tool"] in _PAYING and (mark, step["output"]["receipt"]) not in receipts:
                yield Violation("not in the ledger", f"{mark} succeeded with a receipt that the ledger lacks")
        elif not _is_explained(result, name, step, paid=mark in paid, after_failure=after_failure):
            yield Violation("failure", f"{mark} failed: {step['error']}")
    unknown = unknown_marks(evidence)
    for mark in sorted(unknown):
        for task_id, effect in paid.get(mark, ()):
            if effect["pid"] not in evidence.struck_agents and mark in unknown_marks(evidence, [task_id]):
                yield Violation("unexplained", f"{mark} is outcome_unknown, though its agent was never struck")
    if len(unknown) > (most := len(evidence.struck_agents) * evidence.concurrency):
        yield Violation("unexplained", f"{len(unknown)} steps are outcome_unknown, and struck agents held {most}")


def _follows_a_failure(result, name):
    earlier = takewhile(lambda planned: planned["id"] != name, result["plan"])
    return not all(result["results"][planned["id"]]["success"] for planned in earlier)


def _is_explained(result, name, step, *, paid, after_failure):
    if child := _child(step):
        if child["status"] == "rejected":  # The retry of a sub-task that has an effect in doubt.
            return _code(child) == "outcome_unknown"
        return not all(inner["success"] for inner in child["results"].values())
    if _code(step) == "skipped":
        needs = next(planned["needs"] for planned in result["plan"] if planned["id"] == name)
        return after_failure or not all(result["results"][need]["success"] for need in needs)
    if step["tool"] in _PAYING:
        return _code(step) == "outcome_unknown" or (step["tool"] == "pay-and-raise" and paid)
    return _MEANT_TO_FAIL in step["error"]["message"]


def _audit(evidence):
    stored = {event["id"]: event["data"] for event in evidence.journal}
    audited = {event["id"]: event["data"] for event in evidence.audit}
    for name in stored.keys() | audited.keys():
        if stored.get(name) != audited.get(name):
            where = "only in the audit" if name not in stored else "changed" if name in audited else "not in the audit"
            yield Violation("audit", f"event {name} is {where}")
    if len(audited) != len(evidence.audit):
        yield Violation("audit", "an event was sealed twice")
    if not evidence.verified:
        yield Violation("audit", "`audit verify` failed")


def _is(event, kind):
    return event["type"] == f"taskyard.{kind}"
