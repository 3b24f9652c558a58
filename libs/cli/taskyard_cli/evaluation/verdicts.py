"""Judges one plan against its row: right, wrong, or a question.

It is the plan that is judged, so a step that was not taken counts, and a sleep or a wait does not. A wrong plan that
goes ahead with a warning is still wrong. `refused` has neither a step nor a question. For a row that brings a tool,
`asked` needs the tool in the plan or in the question, and anything else is `elsewhere`. Its text is compared without
case, spaces and punctuation, and its lists in order.
"""

import re
from typing import Any, Literal

from taskyard import Result
from taskyard.contract import references
from taskyard_cli.evaluation.cases import Case
from taskyard_cli.evaluation.inputs import inputs_agree
from taskyard_cli.evaluation.routes import Routes

CallVerdict = Literal["right", "wrong", "asked", "elsewhere", "needless", "left_alone"]
"""The last two are for a row whose tool must not be called."""
StepsVerdict = Literal["right", "wrong", "asked", "refused"]

_IGNORED = re.compile(r"""[\s,./\-_*^'"]""")


def judge_call(case: Case, result: Result) -> CallVerdict:
    """The verdict on a row that has a `tool`. A call that the tool's schema refuses is still a call."""
    assert case.tool is not None
    name = case.tool.name
    calls = [step.input for step in result.plan if step.capability == name]
    asks = result.status == "needs_input"
    if case.accepted is None:
        return "needless" if calls and not asks else "left_alone"
    if asks:
        # A model's question has no steps.
        return "asked" if calls or re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", result.answer) else "elsewhere"
    if not calls:
        return "elsewhere"
    is_right = result.status == "planned" and len(calls) == 1 and accepts(references.escape(case.accepted), calls[0])
    return "right" if is_right else "wrong"


def can_judge_steps(case: Case, *, dry_run: bool) -> bool:
    """Whether the row has `steps`, and expects no output that a dry run would lack."""
    return case.steps is not None and not (dry_run and any(step.output for step in case.steps))


def judge_steps(case: Case, result: Result, routes: Routes, *, dry_run: bool) -> StepsVerdict | None:
    """The verdict on a row that has `steps`. A question is right only if the row expects one."""
    if not can_judge_steps(case, dry_run=dry_run):
        return None
    if result.status == "needs_input":
        return "right" if case.status == "needs_input" else "asked"
    if case.status != "needs_input" and inputs_agree(case.steps or [], result, routes):
        return "right"
    return "wrong" if result.plan else "refused"


def accepts(accepted: dict[str, Any], given: Any) -> bool:
    """Whether each field has one of its accepted values, and there is no other field. "" lets one be left out."""
    if not isinstance(given, dict) or given.keys() - accepted.keys():
        return False
    return all(
        any(_same(choice, given[name]) for choice in choices) if name in given else "" in choices
        for name, choices in accepted.items()
    )


def _same(wanted: Any, given: Any) -> bool:
    match wanted:
        case dict():
            return accepts(wanted, given)
        case list():
            return isinstance(given, list) and len(given) == len(wanted) and all(map(_same, wanted, given))
        case str() if isinstance(given, str):
            # Text of signs alone, such as "/" or "*", would otherwise equal any other such text.
            return (_IGNORED.sub("", wanted) or wanted).casefold() == (_IGNORED.sub("", given) or given).casefold()
    return isinstance(wanted, bool) == isinstance(given, bool) and bool(wanted == given)
