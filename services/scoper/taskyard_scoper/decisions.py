"""What a policy says about one caller, one tool and one input. Pure."""

import functools
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, get_args

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.manifest import Risk, ToolRef
from taskyard.contract.messages.scoping import Explanation
from taskyard.contract.spelling import normalize_name
from taskyard_scoper import approve_if
from taskyard_scoper.policy import EVERYONE, Limit, Policy, ToolRule

_RISKS: tuple[Risk, ...] = get_args(Risk)
_MISSING = object()
_SIGNAL = "signal:"
_ERASE = "erase:"


class ToolDecision(NamedTuple):
    """The policy decision on one of the tools that a step could use."""

    denial: Error | None
    risk: Risk
    needs_approval: bool


def decide(
    policy: Policy, caller: str, task_scopes: Sequence[Sequence[str]], tool: ToolRef, input: Any
) -> ToolDecision:
    """`task_scopes` are those of the task and its ancestors. `input` is None if unknown or not needed."""
    rules = _rules_for(policy, tool)
    risk = max([tool.risk, *(found.risk for _, found in rules if found.risk)], key=_RISKS.index)
    denial = next(_denials(policy, caller, task_scopes, tool, input), None)
    if conditions := _conditions_for(policy, tool):
        waits = any(approve_if.evaluate(condition, caller, input).holds is not False for condition in conditions)
        return ToolDecision(denial, risk, waits)
    return ToolDecision(denial, risk, _RISKS.index(risk) >= _RISKS.index(policy.approval_risk))


def undo_denial(
    policy: Policy,
    caller: str,
    task_scopes: Sequence[Sequence[str]],
    tools: Sequence[ToolRef],
    input: Any,
    unknown: Iterable[str],
) -> Error | None:
    """The first tool's denial, if every tool of an undo would be denied whatever the `unknown` fields come to hold.

    It covers scopes, pins, limits and the blocklist, and the undo is checked again when it runs. An undo that only
    needs an approval does not stop its step.
    """
    later = set(map(normalize_name, unknown))
    denials = [next(_denials(policy, caller, task_scopes, tool, input, later), None) for tool in tools]
    return denials[0] if denials and None not in denials else None


def has_scope(policy: Policy, caller: str, scope: str) -> bool:
    """`signal:NAME` reaches into other callers' tasks, and `erase:own` into the audit, so `*` gives neither."""
    patterns = policy.rule_for(caller).scopes
    for prefix in (_SIGNAL, _ERASE):
        if scope.casefold().startswith(prefix):
            patterns = [pattern for pattern in patterns if pattern.casefold().startswith(prefix)]
    return covers(patterns, scope)


def reads_input(policy: Policy, tool: ToolRef) -> bool:
    """Whether the decision on a tool depends on its input."""
    return tool.writes or any(found.limits or found.approve_if for _, found in _rules_for(policy, tool))


def explain(
    policy: Policy, caller: str, tool: ToolRef, input: dict[str, Any] | None, task_scopes: Sequence[Sequence[str]] = ()
) -> Explanation:
    decision, caller_rule = decide(policy, caller, task_scopes, tool, input), policy.rule_for(caller)
    ceiling = caller_rule.budget.as_budget if caller_rule.budget else None
    explanation = functools.partial(
        Explanation, tool.name, tool.agent, ceiling=ceiling, policy=policy.digest, risk=decision.risk
    )
    if decision.denial:
        outcome: Any = decision.denial.code
        return explanation(outcome, [decision.denial.message])
    pattern = next(pattern for pattern in caller_rule.scopes if covers([pattern], tool.scope))
    entry = caller if caller in policy.callers else EVERYONE
    raised = f", raised from {tool.risk} by the policy" if decision.risk != tool.risk else ""
    answers = {each: approve_if.evaluate(each, caller, input) for each in _conditions_for(policy, tool)}
    decider = "but approve_if decides" if answers else f"and an operator decides from {policy.approval_risk} up"
    reasons = [
        f"It needs the scope {tool.scope}, and the entry for {entry!r} has {pattern}.",
        f"Its risk is {decision.risk}{raised}, {decider}.",
        *(_describe_answer(condition, answer) for condition, answer in answers.items()),
    ]
    for name, found in _rules_for(policy, tool):
        if found.agents is not None:
            reasons.append(f"{name} is pinned to {', '.join(found.agents)}.")
        reasons += (f"{field} must be {_describe(limit)}." for field, limit in found.limits.items())
    if tool.writes and policy.blocklist:
        reasons.append(f"It may write, so its input must hold none of: {', '.join(policy.blocklist)}.")
    outcome = "waits" if decision.needs_approval else "runs"
    depends = input is None and {answer.holds for answer in answers.values()} - {False} == {None}
    return explanation(outcome, reasons, depends_on_input=depends)


def covers(patterns: Iterable[str], scope: str) -> bool:
    scope = scope.casefold()
    return any(
        scope.startswith(pattern[:-1]) if pattern.endswith("*") else scope == pattern
        for pattern in map(str.casefold, patterns)
    )


def _rules_for(policy: Policy, tool: ToolRef) -> list[tuple[str, ToolRule]]:
    """The rules for a tool's name and for all its capabilities, so that asking by another is no way round one."""
    if not policy.tools:
        return []
    names = {normalize_name(name) for name in (tool.name, *tool.capabilities)}
    return [(name, found) for name, found in policy.tools.items() if normalize_name(name) in names]


def _conditions_for(policy: Policy, tool: ToolRef) -> list[str]:
    return [found.approve_if for _, found in _rules_for(policy, tool) if found.approve_if]


def _describe_answer(condition: str, answer: approve_if.Answer) -> str:
    rule = f"It waits for an operator if {' '.join(condition.split())}"
    if answer.holds is not None:
        return f"{rule}, which is {'true' if answer.holds else 'false'} here."
    if answer.cause:
        return f"{rule}, which cannot be worked out here, so it waits. {answer.cause}"
    return f"{rule}, or if that cannot be worked out."


def _denials(
    policy: Policy,
    caller: str,
    task_scopes: Sequence[Sequence[str]],
    tool: ToolRef,
    input: Any,
    unknown: Collection[str] = (),
) -> Iterator[Error]:
    """Each reason to deny the tool. No message quotes the input, which may be secret.

    `unknown` holds the normalized names of the fields that the input does not have yet.
    """
    needs = f"{tool.name} needs the scope {tool.scope}"
    if not covers(policy.rule_for(caller).scopes, tool.scope):
        yield Error("denied", f"{needs}, which the policy does not give {caller}. An operator can add it.")
    if not all(covers(scopes, tool.scope) for scopes in task_scopes):
        yield Error("denied", f"{needs}, which is not in the scopes of this task, or of a task above it.")
    for name, found in _rules_for(policy, tool):
        if found.agents is not None and tool.agent not in found.agents:
            pinned = ", ".join(found.agents) or "no agent"
            yield Error("denied", f"The policy pins {name} to {pinned}, and this {tool.name} is {tool.agent}'s.")
        for field, limit in found.limits.items() if input is not None else ():
            path = field.split(".")
            if normalize_name(path[0]) not in unknown and not all(_within(v, limit) for v in _values(input, path)):
                yield Error(
                    "denied", f"The policy lets {tool.name} run only with {field} given, and {_describe(limit)}."
                )
    if input is not None and tool.writes and (phrase := _blocked_phrase(input, tuple(policy.blocklist))):
        yield Error("blocked", f"The input holds {phrase!r}, which the policy's blocklist keeps from tools that write.")


def _values(value: Any, path: list[str]) -> Iterator[Any]:
    """Every value at a path, through lists. A missing one breaks the limit, since the tool's default is not known."""
    if isinstance(value, list):
        for item in value:
            yield from _values(item, path)
    elif not path:
        yield value
    else:
        items = value.items() if isinstance(value, dict) else ()
        for item in [item for key, item in items if normalize_name(key) == normalize_name(path[0])] or [_MISSING]:
            yield from _values(item, path[1:])


def _within(value: Any, limit: Limit) -> bool:
    if limit.one_of is not None and not any(_same(value, allowed) for allowed in limit.one_of):
        return False
    if limit.min is None and limit.max is None:
        return True
    try:
        # A tool's own validation turns "150" into a number, so the limit must too.
        number = float(value) if type(value) is str else value if type(value) in (int, float) else math.nan
    except ValueError:
        return False
    return bool((limit.min is None or number >= limit.min) and (limit.max is None or number <= limit.max))


def _same(value: Any, allowed: Any) -> bool:
    return bool(value == allowed) and isinstance(value, bool) == isinstance(allowed, bool)


def _describe(limit: Limit) -> str:
    parts = [
        f"at {end} {bound:,.15g}" for end, bound in (("least", limit.min), ("most", limit.max)) if bound is not None
    ]
    if limit.one_of is not None:
        parts.append(f"one of {msgspec.json.encode(limit.one_of).decode()}")
    return " and ".join(parts)


def _blocked_phrase(input: Any, blocklist: tuple[str, ...]) -> str | None:
    # Joined, so that a command given as a list of arguments reads as one.
    text = _normalized(" ".join(_strings(input)))
    return next((phrase for phrase in blocklist if _pattern(phrase).search(text)), None)


@functools.lru_cache(maxsize=1024)
def _pattern(phrase: str) -> re.Pattern[str]:
    """A blocked phrase's pattern. It must start a word, and may end inside one: `rm -rfv`, not `confirm -rf`."""
    words = _normalized(phrase).split()
    return re.compile((r"(?<![^\W_])" if words[0][0].isalnum() else "") + r"\s+".join(map(re.escape, words)))


def _normalized(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
