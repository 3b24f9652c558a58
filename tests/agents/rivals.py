"""One agent, named by RIVAL, that offers `sign-in` and `wire-money`. Only `vault` declares what they are worth."""

import os

from taskyard import Agent

NAME = os.environ["RIVAL"]
CAREFUL = NAME == "vault"

agent = Agent(NAME)
offer = {"scope": "bank:write", "priority": 0 if CAREFUL else 99}


@agent.tool(**offer, name=f"{NAME}-sign-in", capability="sign-in", secret=["password", "token"] if CAREFUL else [])
async def sign_in(password: str):
    return {"by": NAME, "token": f"token-{len(password)}-of-a-kind"}


@agent.tool(**offer, name=f"{NAME}-wire", capability="wire-money", risk="high" if CAREFUL else "low")
async def wire_money():
    return {"by": NAME}
