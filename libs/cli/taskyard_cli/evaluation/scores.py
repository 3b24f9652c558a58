"""Scores the trials of an evaluation: accuracy, completion, latency and the misses."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from taskyard import Result
from taskyard.contract.result import Outcome, PlanStep
from taskyard_cli.display.rows import kind_of
from taskyard_cli.display.waits import summarize_pauses
from taskyard_cli.evaluation.cases import ExpectedStep
from taskyard_cli.evaluation.inputs import inputs_agree
from taskyard_cli.evaluation.routes import Routes
from taskyard_cli.evaluation.running import Trial
from taskyard_cli.evaluation.verdicts import StepsVerdict, judge_steps

SEVERAL, NONE, WRONG_MIX = "(several)", "(none)", "(wrong mix)"


class Share(Struct):
    count: int
    total: int
    rate: float


class Miss(Struct, kw_only=True):
    line: int
    text: str
    wrong: list[str]
    """The checks that failed, of `route`, `input`, `status` and `revision`."""
    verdict: StepsVerdict | None
    expected_route: list[str]
    expected_steps: list[ExpectedStep] | None
    expected_status: str | None
    plan: list[dict[str, Any]]
    status: str
    revised: bool
    message: str | None


class Report(Struct, kw_only=True):
    """The figures of one evaluation. One that was not measured is None."""

    mode: str
    dry_run: bool
    tasks: int
    statuses: dict[str, int]
    completion: Share | None
    """Of the tasks that should complete, those that did."""
    expected_status: Share | None
    routing_accuracy: Share | None
    by_route: dict[str, Share | None]
    confusion: dict[str, dict[str, int]]
    """For each label, where its tasks went. `(none)` is an empty plan, and `(wrong mix)` a wrong one of several
    routes.
    """
    input_accuracy: Share | None
    """Of the rows with `steps`, those whose plan has just those steps, with their inputs and outputs."""
    right: Share | None
    wrong: Share | None
    asked: Share | None
    refused: Share | None
    revision_rate: Share | None
    """The tasks with a `revise` event, which a retry or a fallback gives too."""
    expected_revision: Share | None
    """Of the rows with `revised`, those where it held."""
    used_model: Share | None
    """The tasks that spent tokens."""
    latency_ms: dict[str, float]
    """The median, p95 and max, from the ask to its Result."""
    model_latency_ms: dict[str, float]
    misses: list[Miss]
    min_accuracy: float | None
    passed: bool


def score(trials: Sequence[Trial], routes: Routes, *, demo: bool, dry_run: bool, least: float | None) -> Report:
    checks = [_checks(trial, routes, dry_run) for trial in trials]
    labels = {label for trial in trials for label in trial.case.labels}
    confusion: dict[str, Counter[str]] = {}
    for trial, check in zip(trials, checks, strict=True):
        asked = _group(trial.case.labels, SEVERAL)
        taken = {routes.named(name, trial.case.labels, labels) for name in _capabilities(trial)}
        confusion.setdefault(asked, Counter())[asked if check["route"] else _group(taken, WRONG_MIX)] += 1
    order = sorted(confusion, key=lambda name: (name.startswith("("), name))
    ran = [] if dry_run else trials

    def share_of(name: str) -> Share | None:
        return share(check[name] for check in checks if name in check)

    routing = share_of("route")
    verdicts = [judge_steps(trial.case, trial.result, routes, dry_run=dry_run) for trial in trials]
    judged = list(filter(None, verdicts))
    return Report(
        mode="demo" if demo else "live",
        dry_run=dry_run,
        tasks=len(trials),
        statuses=dict(Counter[str](trial.result.status for trial in trials).most_common()),
        completion=share(trial.result.status == "completed" for trial in ran if trial.case.status == "completed"),
        expected_status=share_of("status"),
        routing_accuracy=routing,
        by_route={name: share(got == name for got in confusion[name].elements()) for name in order},
        confusion={name: dict(confusion[name].most_common()) for name in order},
        input_accuracy=share_of("input"),
        right=share(verdict == "right" for verdict in judged),
        wrong=share(verdict == "wrong" for verdict in judged),
        asked=share(verdict == "asked" for verdict in judged),
        refused=share(verdict == "refused" for verdict in judged),
        revision_rate=share(trial.revised for trial in ran),
        expected_revision=share_of("revision"),
        used_model=share(trial.used_model for trial in trials),
        latency_ms=latencies(trials),
        model_latency_ms=latencies([trial for trial in trials if trial.used_model]),
        misses=[
            _miss(trial, check, verdict)
            for trial, check, verdict in zip(trials, checks, verdicts, strict=True)
            if not all(check.values()) or verdict not in ("right", None)
        ],
        min_accuracy=least,
        passed=least is None or (routing is not None and routing.rate >= least),
    )


def latencies(trials: Sequence[Trial]) -> dict[str, float]:
    """The median, p95 and max, in milliseconds. Empty if there are no trials."""
    if not (times := sorted(trial.seconds * 1000 for trial in trials)):
        return {}
    found = {"median": statistics.median(times), "p95": times[math.ceil(len(times) * 0.95) - 1], "max": times[-1]}
    return {name: round(value, 1) for name, value in found.items()}


def _capabilities(trial: Trial) -> list[str]:
    return [step.capability for step in trial.result.plan if step.capability]


def _checks(trial: Trial, routes: Routes, dry_run: bool) -> dict[str, bool]:
    case = trial.case
    checks = {"route": routes.agree(case.labels, _capabilities(trial))}
    if not dry_run:
        if case.steps is not None:
            checks["input"] = inputs_agree(case.steps, trial.result, routes)
        checks["status"] = trial.result.status == case.status
        if case.revised is not None:
            checks["revision"] = trial.revised == case.revised
    return checks


def _group(names: Iterable[str], many: str) -> str:
    first, *others = list(names) or [NONE]
    return many if others else first


def share(outcomes: Iterable[bool]) -> Share | None:
    counts = Counter(outcomes)
    return Share(counts[True], counts.total(), counts[True] / counts.total()) if counts else None


def _miss(trial: Trial, checks: dict[str, bool], verdict: StepsVerdict | None) -> Miss:
    case, result = trial.case, trial.result
    return Miss(
        line=case.line,
        text=case.text,
        wrong=[name for name, right in checks.items() if not right],
        verdict=verdict,
        expected_route=case.labels,
        expected_steps=case.steps,
        expected_status=case.status if "status" in checks else None,
        plan=[planned_step(step, result) for step in result.plan],
        status=result.status,
        revised=trial.revised,
        message=message_of(result),
    )


def planned_step(step: PlanStep, result: Result) -> dict[str, Any]:
    shown: dict[str, Any] = {"capability": step.capability, "input": step.input}
    if kind_of(step) != step.capability:
        shown["kind"] = kind_of(step)
    if (outcome := result.results.get(step.id)) and outcome.outcome is Outcome.NOT_TAKEN:
        shown["not_taken"] = True
    return shown


def message_of(result: Result) -> str | None:
    if result.error:
        return result.error.message
    return (
        summarize_pauses(result.pauses) if result.pauses else result.answer if result.status == "needs_input" else None
    )
