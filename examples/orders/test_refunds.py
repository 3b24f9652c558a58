"""Tests the workflow with no NATS and no waiting. Run `pytest examples/orders`."""

from collections.abc import AsyncIterator
from pathlib import Path

import pytest
import refunds
import shop

from taskyard import testing

POLICY = Path(__file__).with_name("policy.yaml")
DAY = 86400


@pytest.fixture
async def mesh(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> AsyncIterator[testing.Mesh]:
    monkeypatch.setenv("SHOP_DB", str(tmp_path / "shop.db"))
    async with testing.mesh(shop.agent, refunds.agent, policy=POLICY) as mesh:
        yield mesh


async def start(mesh: testing.Mesh, customer: str) -> str:
    task = {"steps": [{"id": "job", "capability": "refund-late", "input": {"customer": customer}}]}
    task_id = await mesh.client.submit(task)
    await mesh.advance()
    return task_id


def books() -> list[tuple[str, bool]]:
    """Each refund's order, and whether it has been reversed."""
    with shop.transaction() as db:
        return [(row["order_id"], bool(row["reversed"])) for row in db.execute("select * from refunds order by rowid")]


async def test_the_refunds_are_undone_if_no_parcel_leaves_in_three_days(mesh: testing.Mesh) -> None:
    task_id = await start(mesh, "C-5")

    await mesh.advance(seconds=3 * DAY - 60)
    assert books() == [("B-1", False), ("B-2", False)]

    await mesh.advance(seconds=61)
    result = await mesh.client.wait(task_id)
    assert (result.status, result.error and result.error.code) == ("failed", "timeout")
    assert books() == [("B-1", True), ("B-2", True)]


async def test_a_large_refund_waits_for_an_operator_and_a_crash_repeats_nothing(mesh: testing.Mesh) -> None:
    task_id = await start(mesh, "C-4")
    (approval,) = (await mesh.client.get(task_id)).approvals
    assert books() == [("A-17", False)]

    await mesh.client.approve(task_id, approval.step)
    await mesh.crash(refunds.agent)
    await mesh.client.signal(task_id, "shipped", {"parcel": "P-1"})

    assert (await mesh.client.wait(task_id)).results["job"].output == {"refunded": 2}
    assert books() == [("A-17", False), ("A-19", False)]
