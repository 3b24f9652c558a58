"""An agent in two versions, chosen by RELEASE. Each call that runs is written to a ledger."""

import json
import os
from pathlib import Path

from pydantic import BaseModel

from taskyard import Agent, Context

RELEASE = int(os.environ["RELEASE"])
agent = Agent("rolling", **({"version": f"{RELEASE}.0"} if os.environ.get("LABELLED") else {}))


def note(ctx, **seen):
    line = {"task": ctx.task_id, "release": RELEASE, **seen}
    with (Path(os.environ["TASKYARD_DATA"]) / "rolling.jsonl").open("a") as ledger:
        ledger.write(json.dumps(line) + "\n")
    return line


class Parcel(BaseModel):
    kilos: int


class InsuredParcel(Parcel):
    insured: bool = False


@agent.tool(scope="post:write")
async def ship(parcel: Parcel if RELEASE == 1 else InsuredParcel, ctx: Context) -> dict:
    return note(ctx, **parcel.model_dump())


@agent.tool(scope="post:write" if RELEASE == 1 else "stamps:write", idempotent=RELEASE == 1)
async def stamp(ctx: Context) -> dict:
    return note(ctx)


@agent.tool(name="fax" if RELEASE == 1 else "track", scope="post:read", idempotent=True, risk="low")
async def only_here(ctx: Context) -> dict:
    return note(ctx)
