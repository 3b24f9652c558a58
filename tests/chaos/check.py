"""The checker: holds the ledger, the Results, the journal and the audit against one another. Pure."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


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
        *_effects(evidence),
        *_steps(evidence),
        *_audit(evidence),
        *(Violation("mishap", mishap) for mishap in evidence.mishaps),
    ]


def steps_of(evidence):
    """Each step of each Result and of its sub-tasks: (that Result, the step's name, its mark, how it ended)."""

    def walk(result, path):
        for name, step in result["results"].items():
            yield result, name, f"{path}/{name}", step
            if child := _child(step):
                yield from walk(child, f"{path}/{name}")

    for task_id, answers in evidence.answers.items():
        if answers:
            yield from walk(answers[0], task_id)


def unknown_marks(evidence):
    return [
        mark for _, _, mark, step in steps_of(evidence) if (step["tool"], _code(step)) == ("pay", "outcome_unknown")
    ]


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


def _effects(evidence):
    for mark, count in Counter(effect["mark"] for effect in evidence.effects).items():
        if count > 1:
            yield Violation("effect twice", f"{mark} took effect {count} times")
    grants = {
        (event["subject"], event["data"]["step"], event["data"]["attempt"])
        for event in evidence.audit
        if _is(event, "grant") and event["data"]["tool"] == "pay"
    }
    told = {mark for _, _, mark, step in steps_of(evidence) if _code(step) in (None, "outcome_unknown")}
    for effect in evidence.effects:
        if (effect["task"], effect["step"], effect["attempt"]) not in grants:
            yield Violation("no grant", f"{effect['mark']} took effect with no grant in the audit")
        if effect["mark"] not in told:
            yield Violation("untold effect", f"{effect['mark']} took effect, and no Result says that it may have")


def _steps(evidence):
    effects = {(effect["mark"], effect["receipt"]) for effect in evidence.effects}
    for result, name, mark, step in steps_of(evidence):
        if step["success"]:
            if step["tool"] == "pay" and (mark, step["output"]["receipt"]) not in effects:
                yield Violation("not in the ledger", f"{mark} succeeded with a receipt that the ledger lacks")
        elif not _is_explained(result, name, step):
            yield Violation("failure", f"{mark} failed: {step['error']}")
    pids = {effect["mark"]: effect["pid"] for effect in evidence.effects}
    unknown = unknown_marks(evidence)
    for mark in unknown:
        if mark in pids and pids[mark] not in evidence.struck_agents:
            yield Violation("unexplained", f"{mark} is outcome_unknown, though its agent was never struck")
    if len(unknown) > (most := len(evidence.struck_agents) * evidence.concurrency):
        yield Violation("unexplained", f"{len(unknown)} steps are outcome_unknown, and struck agents held {most}")


def _is_explained(result, name, step):
    if child := _child(step):
        return not all(inner["success"] for inner in child["results"].values())
    if _code(step) == "skipped":
        needs = next(planned["needs"] for planned in result["plan"] if planned["id"] == name)
        return not all(result["results"][need]["success"] for need in needs)
    return _code(step) == "outcome_unknown" and step["tool"] == "pay"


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
