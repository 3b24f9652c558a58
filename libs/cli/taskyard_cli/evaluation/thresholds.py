"""The floors and ceilings that an evaluation can be held to."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from taskyard import TaskyardError
from taskyard_cli.evaluation.call_scores import CallReport
from taskyard_cli.evaluation.cases import Case
from taskyard_cli.evaluation.scores import Report
from taskyard_cli.evaluation.screen import format_share
from taskyard_cli.evaluation.verdicts import can_judge_steps


class Threshold(NamedTuple):
    measure: str
    """A field of the report."""
    is_floor: bool
    rows: str
    """The rows that it is measured on."""


THRESHOLDS = {
    "--min-accuracy": Threshold("routing_accuracy", True, "`route` or `steps`"),
    "--min-right": Threshold("right", True, "`accepted` inputs, or `steps` (without an `output`, in a dry run)"),
    "--max-wrong": Threshold("wrong", False, "`accepted` inputs, or `steps` (without an `output`, in a dry run)"),
    "--max-needless": Threshold("needless", False, '`"accepted": null`'),
}


def check_measurable(limits: Mapping[str, float], cases: Sequence[Case], *, dry_run: bool) -> None:
    """Refuse a threshold that no row would be measured for, since it would pass unseen."""
    has_verdict = any(case.accepted is not None or can_judge_steps(case, dry_run=dry_run) for case in cases)
    measured = {
        "routing_accuracy": any(case.tool is None for case in cases),
        "right": has_verdict,
        "wrong": has_verdict,
        "needless": any(case.tool and case.accepted is None for case in cases),
    }
    for option in limits:
        if not measured[THRESHOLDS[option].measure]:
            raise TaskyardError("invalid_input", f"{option} needs rows with {THRESHOLDS[option].rows}. There are none.")


def breaches(limits: Mapping[str, float], report: Report | CallReport) -> list[str]:
    """A sentence for each threshold that the report is past."""
    found = []
    for option, limit in limits.items():
        measure, is_floor, _ = THRESHOLDS[option]
        measured = getattr(report, measure)
        if measured.rate < limit if is_floor else measured.rate > limit:
            name, side = measure.replace("_", " ").capitalize(), "under" if is_floor else "over"
            found.append(f"{name} is {format_share(measured)}, {side} {limit * 100:g}%.")
    return found
