"""The short form of `make chaos`, and the proof that it can fail."""

import pytest

from tests.chaos.disk import why_no_disk
from tests.chaos.faults import draw_faults
from tests.chaos.run import run
from tests.chaos.workload import draw_jobs, with_orders

pytestmark = pytest.mark.timeout(400)

ONE_OF_EACH = [
    "kill planner",
    "deploy agent",
    "freeze agent",
    "delete tasks",
    "down scoper",
    "kill nats",
    "freeze planner",
    "kill auditor",
    "kill agent",
    "delete steps",
    "roll router",
]


async def test_mixed_faults_lose_nothing_and_repeat_nothing(tmp_path):
    report = await run(tmp_path, with_orders(1, draw_jobs(1, 400)), draw_faults(1, len(ONE_OF_EACH), ONE_OF_EACH))

    assert not report.violations, str(report)
    assert report.figures["flows deployed again"], str(report)
    assert report.figures["effects repeated"], str(report)
    assert report.figures["undos in the ledger"], str(report)
    assert "completed" in report.figures["steps that queued"], str(report)
    assert "overlap" in report.figures["ticks of schedules"], str(report)
    assert "completed" in report.figures["workflows, with retries"], str(report)


async def test_a_disk_that_fills_loses_nothing_and_repeats_nothing(tmp_path):
    if reason := why_no_disk():
        pytest.skip(reason)

    report = await run(tmp_path, draw_jobs(1, 300), draw_faults(1, 2, ["fill disk"]))

    assert not report.violations, str(report)
    assert report.figures["overloaded"], str(report)


async def test_without_fencing_a_journal_forks(tmp_path):
    faults = draw_faults(1, 1, ["freeze planner"])

    report = await run(tmp_path, draw_jobs(1, 60), faults, broken="fencing", patience=6)

    assert {"forked journal", "not one finish"} <= report.rules, str(report)


async def test_without_claims_an_effect_happens_twice(tmp_path):
    report = await run(tmp_path, draw_jobs(1, 120), draw_faults(1, 2, ["kill agent"]), broken="claims")

    assert report.rules == {"effect twice"}, str(report)
