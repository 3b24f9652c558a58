"""A small shop in SQLite, with tools to find orders, refund them, take a refund back, and write to a customer."""

import contextlib
import os
import sqlite3
from collections.abc import AsyncIterator, Iterator

from pydantic import BaseModel

from taskyard import Agent, Context, ToolError

TABLES = """
create table if not exists customers (id text primary key, email text);
create table if not exists orders (id text primary key, customer text, late integer, fee real);
create table if not exists refunds (receipt text primary key, order_id text, amount real, reversed integer default 0);
create table if not exists emails (key text primary key, recipient text, body text);
insert or ignore into customers values ('C-4', 'c4@example.com'), ('C-5', 'c5@example.com'), ('C-6', 'c6@example.com');
insert or ignore into orders values
    ('A-17', 'C-4', 1, 20), ('A-18', 'C-4', 0, 35), ('A-19', 'C-4', 1, 80),
    ('B-1', 'C-5', 1, 12.5), ('B-2', 'C-5', 1, 7), ('D-1', 'C-6', 0, 9);
"""


class Order(BaseModel):
    id: str
    late: bool
    fee: float
    refunded: bool


class Found(BaseModel):
    email: str
    orders: list[Order]


class Refund(BaseModel):
    receipt: str
    order_id: str
    amount: float


@contextlib.contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(os.environ.get("SHOP_DB", "shop.db"), timeout=60)) as db, db:
        db.row_factory = sqlite3.Row
        yield db


async def lifespan() -> AsyncIterator[None]:
    with transaction() as db:
        db.executescript(TABLES)
    yield


agent = Agent("orders", lifespan=lifespan)


@agent.tool(scope="orders:read", risk="low", idempotent=True, text="never")
def find_orders(customer: str) -> Found:
    """List a customer's orders."""
    refunded = "exists(select 1 from refunds where order_id = orders.id and not reversed) as refunded"
    with transaction() as db:
        known = db.execute("select email from customers where id = ?", [customer]).fetchone()
        rows = db.execute(f"select id, late, fee, {refunded} from orders where customer = ? order by id", [customer])
        orders = [Order(**row) for row in rows]
    if known is None:
        raise ToolError("no_data", f"There is no customer {customer!r}.")
    return Found(email=known["email"], orders=orders)


# Each of the writes below is stored under its step's key, so a second run of the same step changes nothing.
# That is what lets them be marked idempotent, and so be finished after a crash.
@agent.tool(scope="orders:write", risk="high", idempotent=True, text="never")
def refund(order_id: str, amount: float, ctx: Context) -> Refund:
    """Refund part of an order."""
    with transaction() as db:
        db.execute("insert or ignore into refunds values (?, ?, ?, 0)", [ctx.idempotency_key, order_id, amount])
    return Refund(receipt=ctx.idempotency_key, order_id=order_id, amount=amount)


@agent.tool(scope="orders:write", idempotent=True, text="never")
def reverse_refund(receipt: str) -> dict[str, str]:
    """Take a refund back."""
    with transaction() as db:
        if not db.execute("update refunds set reversed = 1 where receipt = ?", [receipt]).rowcount:
            raise ToolError("invalid_input", f"There is no refund {receipt!r}.")
    return {"reversed": receipt}


@agent.tool(scope="mail:write", idempotent=True, text="never")
def send_email(to: str, body: str, ctx: Context) -> dict[str, str]:
    """Write to a customer. This shop only keeps the message in its outbox."""
    with transaction() as db:
        db.execute("insert or ignore into emails values (?, ?, ?)", [ctx.idempotency_key, to, body])
    return {"to": to, "body": body}
