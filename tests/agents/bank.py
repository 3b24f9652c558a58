"""An agent with limits. Each call writes when it began and when it ended to the file in BANK_LOG."""

import asyncio
import json
import os
import time
from pathlib import Path

from taskyard import Agent

agent = Agent("bank")


def note(**line):
    with Path(os.environ["BANK_LOG"]).open("a") as log:
        log.write(json.dumps(line | {"at": time.time(), "pid": os.getpid()}) + "\n")


@agent.tool(scope="bank:write", rate=os.environ.get("BANK_RATE", "20/s"))
async def send(n: int):
    note(what="sent", n=n)


@agent.tool(scope="bank:write", exclusive="account")
async def post(n: int, account: str, seconds: float = 0.02):
    note(what="began", n=n)
    await asyncio.sleep(seconds)
    note(what="ended", n=n)
