"""Says what a task waits for, and gives the command that lets it go on."""

import json
import shlex
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from taskyard import Result
from taskyard.contract.limits import describe_queue
from taskyard.contract.result import Approval, Pause, Question
from taskyard_cli.display.output import json_text, say
from taskyard_cli.display.text import counted, one_line

MOST_SHOWN = 10
"""How many waits are given in full. A loop may have thousands."""
_BRIEF_SECONDS = 5
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


class Address(NamedTuple):
    """Where a task is, for the commands that are printed."""

    owner: str
    url: str | None = None
    """Set for a mesh that this command started, which another shell would not find."""

    def command(self, verb: str, words: Sequence[str], *options: str) -> str:
        """A command to paste into a shell. Each of `options` is one word."""
        if any(word.startswith("-") for word in (self.owner, *words)):
            arguments = [*options, f"--owner={self.owner}", "--", *words]
        else:
            arguments = [*words, *options, "--owner", self.owner]
        return f"{f'NATS_URL={shlex.quote(self.url)} ' if self.url else ''}taskyard {verb} {shlex.join(arguments)}"


def is_paused(result: Result) -> bool:
    """Whether the task sleeps, or waits for a signal or for code, and has nothing else to do meanwhile."""
    return bool(result.pauses) and str(result.waiting_for).startswith(("timer", "signal:", "code"))


def is_brief(pause: Pause) -> bool:
    """Whether it is a sleep that ends too soon to be worth a word, or an ordinary wait for a turn."""
    if pause.queue:
        return pause.queue != "paused"
    return not (pause.signal or pause.code) and pause.expires_at < time.time() + _BRIEF_SECONDS


def say_waits(result: Result, address: Address) -> None:
    """Print each open approval, question, wait and sleep."""
    pauses = sorted(result.pauses, key=lambda pause: (not pause.code, not pause.question, not pause.signal))
    for approval in result.approvals[:MOST_SHOWN]:
        say(describe_approval(approval, address))
    for pause in pauses[:MOST_SHOWN]:
        say(describe_pause(pause, result.task_id, address))
    if more := len(result.approvals[MOST_SHOWN:]) + len(pauses[MOST_SHOWN:]):
        say(f"And {counted(more, 'more wait')}. To list all: {address.command('status', [result.task_id], '--json')}")


def describe_need(result: Result) -> str:
    """One sentence on the first thing for which a task needs a person."""
    if result.approvals:
        return f"Step {result.approvals[0].step} needs an operator to allow {result.approvals[0].tool}."
    if result.questions:
        return f"Step {result.questions[0].step} asks {one_line(result.questions[0].question)!r}, and has no answer."
    if result.tool_calls:
        return f"Step {result.tool_calls[0].step} needs its caller to run {result.tool_calls[0].tool}."
    return "The task has not ended."


def describe_approval(approval: Approval, address: Address) -> str:
    """Its input is whole and has nothing invisible, since a person decides by it."""
    words, which = [approval.task_id, approval.step], [] if approval.id == "1" else [f"--approval={approval.id}"]
    return (
        f"Step {approval.step} waits for an operator to allow {approval.tool} ({approval.risk} risk).\n"
        f"  Tool:    {approval.tool} of {approval.agent}, with the scope {approval.scope}\n"
        f"  Input:   {visible_json(approval.input)}\n"
        f"  Allow:   {address.command('approve', words, *which)}\n"
        f"  Refuse:  {address.command('approve --refuse', words, *which)}"
    )


def describe_pause(pause: Pause, task_id: str, address: Address) -> str:
    """A sleep, a wait or a question of the task `task_id` or of a sub-task, with the command that ends it."""
    step, until = step_of(pause, task_id), f"{clock_time(pause.expires_at)} ({time_left(pause.expires_at)})"
    if pause.code:
        return (
            f"{step} waits for other code, since the workflow that is served does not match its history.\n"
            f"  Differs: {one_line(pause.code, 2000)}\n"
            "  It goes on once a replica with matching code is up.\n"
            f"  Give up: {address.command('cancel', [task_id])}"
        )
    if pause.queue:
        advice = " `taskyard pause` says by whom." * (pause.queue == "paused")
        return f"{step} {describe_queue(pause.queue, pause.queued_for)}.{advice}"
    if pause.signal is None:
        return f"{step} sleeps until {until}."
    if pause.tool:
        result = address.command("signal", [task_id, pause.signal, '{"output": JSON}'], f"--step={pause.step}")
        return (
            f"{step} waits for its caller to run {pause.tool} until {until}.\n"
            f"  Input:   in tool_calls of {address.command('status', [task_id], '--json')}\n"
            f"  Result:  {result}"
        )
    if pause.question:
        lines = [f"{step} asks: {indented(pause.question)}", f"  Until:   {until}"]
        words, options = [pause.task_id, pause.signal], [f"--step={pause.step}"]
    else:
        lines = [f"{step} waits for the signal {pause.signal} until {until}."]
        words, options = [task_id, pause.signal], []
    if pause.schema:
        lines.append(f"  Schema:  {one_line(visible_json(pause.schema), 2000)}")
    forms = {"Answer:" if pause.question else "Send:": ["JSON"] if pause.question or pause.schema else []}
    if pause.schema and pause.schema.get("type") == "boolean":
        forms = {"Yes:": ["true"], "No:": ["false"]}
    lines += [f"  {label:<9}{address.command('signal', words + data, *options)}" for label, data in forms.items()]
    return "\n".join(lines)


def summarize_pauses(pauses: Sequence[Pause]) -> str:
    """In a few words, the pause that most needs someone to act."""
    first = min(pauses, key=lambda pause: (not pause.code, not pause.question, not pause.signal, pause.expires_at))
    if first.code:
        return "waiting for other code"
    more = f", and {len(pauses) - 1:,} more" if len(pauses) > 1 else ""
    if first.queue:
        return describe_queue(first.queue, first.queued_for).replace("waits", "waiting", 1) + more
    what = "sleeping" if first.signal is None else f"waiting for the signal {first.signal}"
    what = f"waiting for its caller to run {first.tool}" if first.tool else what
    return f"{'waiting for an answer' if first.question else what} until {clock_time(first.expires_at)}{more}"


def step_of(pause: Pause | Question, task_id: str) -> str:
    return f"Step {pause.step}" + ("" if pause.task_id == task_id else f" of sub-task {one_line(pause.task_id)}")


def indented(question: str) -> str:
    """A tool's output may be part of a question, and must not pass for a line with a command."""
    return "\n  | ".join(question.splitlines())


def visible_json(value: Any) -> str:
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in json_text(value))


def clock_time(at: float) -> str:
    return datetime.fromtimestamp(at).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def time_left(at: float) -> str:
    seconds = max(at - time.time(), 0)
    unit, length = next(((unit, length) for unit, length in _UNITS if seconds >= 1.9 * length), ("second", 1))
    return f"in {counted(round(seconds / length), unit)}"
