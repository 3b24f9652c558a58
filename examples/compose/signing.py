"""An agent that holds a secret. override.yaml, beside it, adds it to the Compose stack."""

import hmac
import os

from taskyard import Agent

agent = Agent("signing-agent")


@agent.tool(scope="text:sign", risk="low", idempotent=True, examples=["Sign the message 'order 17 is paid'"])
async def sign_message(message: str) -> dict[str, str]:
    """Sign a message with this agent's key."""
    return {"signature": hmac.new(os.environ["SIGNING_KEY"].encode(), message.encode(), "sha256").hexdigest()}
