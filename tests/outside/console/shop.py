"""Tools for the catalog's tests. SHOP_VERSION gives another version of them."""

import os
from typing import Annotated, Literal

from pydantic import BaseModel, Field, SecretStr

from taskyard import Agent

agent = Agent("shop-agent", version=os.environ.get("SHOP_VERSION", "1.0"))
harmless = {"scope": "shop:read", "risk": "low", "idempotent": True}


class Address(BaseModel):
    city: str
    postcode: str = "none"


@agent.tool(**harmless, examples=["What does express shipping cost?"])
async def postage(
    to: Address,
    parcels: Annotated[int, Field(ge=1, le=9, description="How many boxes")] = 2,
    speed: Literal["slow", "fast"] = "slow",
    account: SecretStr | None = None,
) -> dict[str, object]:
    """Work out the price of sending an order."""
    return {"to": to.model_dump(), "parcels": parcels, "speed": speed, "has_account": account is not None}


@agent.tool(**harmless, text="never")
async def customers() -> list[str]:
    """List the customers."""
    return ["Ada"]


@agent.tool(scope="shop:write", risk="medium", text="never")
async def discount(percent: int) -> dict[str, int]:
    """Lower every price."""
    return {"percent": percent}
