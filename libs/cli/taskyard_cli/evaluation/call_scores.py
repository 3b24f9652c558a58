"""Scores the trials of rows that bring their own tool."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from taskyard_cli.evaluation.running import Trial
from taskyard_cli.evaluation.scores import Share, latencies, message_of, planned_step, share
from taskyard_cli.evaluation.verdicts import CallVerdict, judge_call


class CallMiss(Struct, kw_only=True):
    line: int
    text: str
    verdict: CallVerdict
    tool: str
    accepted: dict[str, list[Any]] | None
    plan: list[dict[str, Any]]
    status: str
    message: str | None
    warnings: list[str]


class CallReport(Struct, kw_only=True):
    """`needless` is a share of the rows whose tool must not be called, and the four before it of the other rows."""

    tasks: int
    statuses: dict[str, int]
    right: Share | None
    wrong: Share | None
    asked: Share | None
    elsewhere: Share | None
    needless: Share | None
    other_tool: Share | None
    """Of all rows, those whose plan runs another row's tool."""
    used_model: Share | None
    latency_ms: dict[str, float]
    model_latency_ms: dict[str, float]
    """Of the rows that used a model."""
    misses: list[CallMiss]
    passed: bool = True


def score_calls(trials: Sequence[Trial]) -> CallReport:
    verdicts = [judge_call(trial.case, trial.result) for trial in trials]
    wanted = [verdict for verdict in verdicts if verdict not in ("needless", "left_alone")]
    served = {label for trial in trials for label in trial.case.labels}
    return CallReport(
        tasks=len(trials),
        statuses=dict(Counter[str](trial.result.status for trial in trials).most_common()),
        right=share(verdict == "right" for verdict in wanted),
        wrong=share(verdict == "wrong" for verdict in wanted),
        asked=share(verdict == "asked" for verdict in wanted),
        elsewhere=share(verdict == "elsewhere" for verdict in wanted),
        needless=share(verdict == "needless" for verdict in verdicts if verdict in ("needless", "left_alone")),
        other_tool=share(_runs_another(trial, served) for trial in trials),
        used_model=share(trial.used_model for trial in trials),
        latency_ms=latencies(trials),
        model_latency_ms=latencies([trial for trial in trials if trial.used_model]),
        misses=[
            _miss(trial, verdict)
            for trial, verdict in zip(trials, verdicts, strict=True)
            if verdict not in ("right", "left_alone")
        ],
    )


def _runs_another(trial: Trial, served: set[str]) -> bool:
    planned = {(step.capability or "").casefold() for step in trial.result.plan}
    return trial.result.status != "needs_input" and bool((planned & served) - set(trial.case.labels))


def _miss(trial: Trial, verdict: CallVerdict) -> CallMiss:
    case, result = trial.case, trial.result
    assert case.tool is not None
    return CallMiss(
        line=case.line,
        text=case.text,
        verdict=verdict,
        tool=case.tool.name,
        accepted=case.accepted,
        plan=[planned_step(step, result) for step in result.plan],
        status=result.status,
        message=message_of(result),
        warnings=result.warnings,
    )
