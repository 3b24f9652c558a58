"""Tools with typed inputs and outputs. SHOP_FEE stands for a deployment in which `pay` has gained an argument."""

import asyncio
import enum
import json
import logging
import os
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, Secret, SecretStr

from taskyard import Agent, Context, ToolError

FOLDER = Path(os.environ["TASKYARD_DATA"])
READS = {"scope": "shop:read", "risk": "low", "idempotent": True, "text": "never", "retries": 0}
RISKY = {"scope": "shop:write", "risk": "high", "text": "never"}

agent = Agent("shop")
log = logging.getLogger("shop")


class Line(BaseModel):
    sku: str
    count: int = 1


class Order(BaseModel):
    email: str
    total: float
    lines: list[Line]
    notes: dict[str, str] = {}


class Currency(enum.Enum):
    USD = "USD"

    @classmethod
    def _missing_(cls, value):
        return cls.__members__.get(str(value).upper())


class Login(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    api_key: SecretStr = Field(alias="key")


class Session(BaseModel):
    access_token: str = Field(serialization_alias="bearer")
    refresh: SecretStr


def note(ctx, **more):
    with (FOLDER / "ledger.jsonl").open("a") as ledger:
        ledger.write(json.dumps({"task": ctx.task_id, "step": ctx.step, "what": "began", **more}) + "\n")


@agent.tool(**READS)
async def order(total: float = 20) -> Order:
    return Order(email="lots", total=total, lines=[Line(sku="A")], notes={"gift": "yes"})


@agent.tool(**READS)
async def ratio(kind: str) -> Any:
    odd = float(kind)
    return {"rows": [Order(email="", total=odd, lines=[])], "fine": None}


@agent.tool(scope="shop:write", text="never")
async def ship(
    ctx: Context,
    lines: list[Line] = [],  # noqa: B006
    price: Annotated[float, BeforeValidator(lambda text: str(text).lstrip("$"))] = 0,
    speed: Literal["slow", "fast"] = "slow",
    day: date | None = None,
    code: Annotated[str, Field(pattern="^[0-9]+$")] = "1",
    urgent: bool = False,
    currency: Currency = Currency.USD,
):
    note(ctx)


if fee := os.environ.get("SHOP_FEE"):

    @agent.tool(**RISKY)
    async def pay(ctx: Context, amount: Annotated[float, Field(gt=0)], currency: str = "USD", fee: float = float(fee)):
        note(ctx, fee=fee)
else:

    @agent.tool(**RISKY)
    async def pay(ctx: Context, amount: Annotated[float, Field(gt=0)], currency: str = "USD"):
        note(ctx, fee=None)


@agent.tool(**READS, secret=["token"])
async def mint(token: Any):
    return {"token": token, "kind": "bearer"}


@agent.tool(**READS, secret=["access_token", "pasword"])
async def typed(login: Login, headers: dict[str, SecretStr], pin: Secret[int], password: str) -> Session:
    return Session(access_token=f"{login.api_key.get_secret_value()[:3]}-access", refresh=f"{password[:3]}-refresh")


@agent.tool(**READS)
async def untyped():
    return [{"value": SecretStr("Z_Q".lower() + "-untyped")}]


@agent.tool(**RISKY)
async def wire(tags: list[str] = Field(default_factory=list), currency: str = Field(default_factory=lambda: "USD")):  # noqa: B008
    return {}


def refuse(text):
    raise ValueError(f"{text[::-1]} is no good")


@agent.tool(**READS, secret=["token"])
async def guarded(token: Annotated[str, AfterValidator(refuse)]):
    return {}


@agent.tool(**READS)
async def mishandle(ctx: Context, given: Any, how: str):
    """Has no secret field, and does with its input what careless tools do."""
    return await careless(ctx, given, how)


@agent.tool(**READS, secret=["token"])
async def mishandle_secret(ctx: Context, token: Any, how: str):
    return await careless(ctx, token, how)


async def careless(ctx, value, how):
    text = value if isinstance(value, str) else json.dumps(value)
    match how:
        case "key":
            return {}[text]
        case "int":
            return int(f"x-{text}")
        case "reversed":
            raise RuntimeError(text[::-1])
        case "error":
            raise ToolError("denied", f"The bank refused {text!r:.300}")
        case "log":
            log.warning("Got %r and %s", text, json.dumps(text))
            try:
                raise RuntimeError(text[::-1])
            except RuntimeError:
                log.exception("It broke.")
            await asyncio.get_running_loop().run_in_executor(None, log.warning, "In a pool: %s", text)
        case "words":
            return (await ctx.run(f"search the web for {text} and tell the time")).answer
        case "run":
            await ctx.run({"steps": [{"capability": "mishandle", "input": {"given": escape(value), "how": "echo"}}]})
    return {"copy": value, "quoted": json.dumps({"header": value})}


def escape(value):
    return json.loads(json.dumps(value).replace("${", "$${"))
