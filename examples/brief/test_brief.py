"""Runs a week of the brief on sample data, with no NATS and no waiting. Run `pytest examples/brief`."""

from pathlib import Path

import pytest
import yaml

from taskyard import testing
from taskyard_finance.agent import build as finance_agent

TEMPLATE = yaml.safe_load(Path(__file__).with_name("market-brief.yaml").read_text())
WEEK = 7 * 86400


async def test_the_brief_lists_the_movers_at_seven_on_each_weekday(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("DEMO_MODE", "1")
    async with testing.mesh(finance_agent(), settings={"embeddings": "off"}) as mesh:
        await mesh.client.register_template(TEMPLATE | {"name": "market-brief"})
        await mesh.client.set_schedule(
            "brief", template="market-brief", cron="0 7 * * MON-FRI", zone="America/New_York"
        )

        await mesh.advance(seconds=WEEK + 3600)  # A week with a clock change may have an hour more.

        (brief,) = await mesh.client.schedules()
        week = brief.runs[-5:]
        assert {f"{run.at:%a %H:%M}" for run in week} == {f"{day} 07:00" for day in ("Mon", "Tue", "Wed", "Thu", "Fri")}
        assert ({run.status for run in week}, brief.skips) == ({"completed"}, [])
        result = await mesh.client.get(week[0].task_id)
        rows = [line.split("|")[1].strip() for line in result.answer.splitlines() if line.startswith("|")]
        assert (rows[0], rows[2:]) == ("Symbol", ["TSLA"]), result.answer
