"""The orders example runs its job from one template, while every process is killed in the middle of it."""

import asyncio
import contextlib
import sqlite3

import pytest

from tests.mesh import ROOT, Mesh
from tests.probing import QUICK

EXAMPLE = ROOT / "examples" / "orders"
SHOP = EXAMPLE / "shop.py"
PARTS = ("planner", "router", "scoper", "auditor", SHOP)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    env = QUICK | {"TASKYARD_POLICY": str(EXAMPLE / "policy.yaml"), "SHOP_DB": str(folder / "shop.db")}
    with Mesh(folder, env) as mesh:
        mesh.serve_each(*PARTS)
        registered = mesh.command("template", "register", EXAMPLE / "refund-late.yaml")
        assert registered.returncode == 0, registered.stderr
        yield mesh


@pytest.fixture
async def client(shop):
    async with shop.client("local") as connected:
        yield connected


def rows(mesh, query):
    with contextlib.closing(sqlite3.connect(mesh.folder / "shop.db", timeout=30)) as db:
        return db.execute(query).fetchall()


def refunds(mesh, prefix):
    return rows(mesh, f"select order_id, amount, reversed from refunds where order_id like '{prefix}%' order by 1")


@contextlib.contextmanager
def writes_held(mesh):
    """Holds the shop's write lock, so that a tool that writes stays in the middle of its step."""
    with contextlib.closing(sqlite3.connect(mesh.folder / "shop.db", timeout=30)) as db:
        db.execute("begin immediate")
        yield


async def kill(mesh, *parts, nats=False):
    """Kill these processes, and start others in their places."""
    for part in parts:
        mesh.services[str(part)].kill()
    if nats:
        mesh.kill_nats()
        await asyncio.to_thread(mesh.start_nats)
    await asyncio.to_thread(mesh.serve_each, *parts)


async def until(client, task_id, kind, *steps):
    async with contextlib.aclosing(client.events(task_id)) as events:
        async for event in events:
            if event["type"] == f"taskyard.{kind}" and (not steps or event["data"]["step"] in steps):
                return
    raise AssertionError(f"The task ended with no {kind} for {steps}.")


async def start(client, customer, **more):
    return await client.submit(await client.fill_template("refund-late", {"customer": customer, **more}))


async def test_each_late_order_is_refunded_once_and_the_customer_is_written_to_once(shop, client):
    with writes_held(shop):
        task_id = await start(client, "C-4")
        await until(client, task_id, "dispatch", "refunds[0]")
        await kill(shop, "planner", "auditor")
        shop.services[str(SHOP)].kill()
    await kill(shop, SHOP)

    await until(client, task_id, "park")
    (approval,) = (await client.get(task_id)).approvals
    assert (approval.step, approval.input) == ("refunds[2]", {"order_id": "A-19", "amount": 80})
    assert refunds(shop, "A") == [("A-17", 20, 0)]
    await kill(shop, "router", "scoper")
    await client.approve(task_id, approval.step)

    await until(client, task_id, "wait", "shipped")
    await kill(shop, "planner", nats=True)
    async with shop.client("warehouse") as warehouse:
        await warehouse.signal(task_id, "shipped", {"parcel": "P-1"}, owner="local")

    result = await client.wait(task_id)
    assert (result.status, result.warnings) == ("completed", [])
    assert refunds(shop, "A") == [("A-17", 20, 0), ("A-19", 80, 0)]
    ((recipient, body),) = rows(shop, "select recipient, body from emails")
    assert (recipient, "Parcel P-1 " in body) == ("c4@example.com", True)


async def test_the_refunds_are_taken_back_through_a_kill_of_everything(shop, client):
    task_id = await start(client, "C-5")
    await until(client, task_id, "wait", "shipped")

    with writes_held(shop):
        cancelling = asyncio.create_task(client.cancel(task_id))
        await until(client, task_id, "dispatch", "refunds[1].undo", "refunds[0].undo")
        cancelling.cancel()
        for part in PARTS:
            shop.services[str(part)].kill()
    await kill(shop, *PARTS, nats=True)

    result = await client.wait(task_id)
    assert (result.status, result.warnings) == ("cancelled", [])
    assert {name: undo.success for name, undo in result.undone.items()} == {"refunds[0]": True, "refunds[1]": True}
    assert refunds(shop, "B") == [("B-1", 12.5, 1), ("B-2", 7, 1)]


async def test_a_warehouse_that_stays_silent_fails_the_task_and_undoes_it(shop, client):
    result = await client.wait(await start(client, "C-5", patience=0.1))

    assert (result.status, result.error.code, len(result.undone)) == ("failed", "timeout", 2)
    assert {reversed_ for _, _, reversed_ in refunds(shop, "B")} == {1}
    assert rows(shop, "select * from emails where recipient = 'c5@example.com'") == []


async def test_a_customer_with_no_late_order_gets_no_wait_and_no_mail(client):
    result = await client.wait(await start(client, "C-6"))

    assert result.status == "completed"
    assert [name for name, step in result.results.items() if step.outcome == "not_taken"] == ["shipped", "mail"]
