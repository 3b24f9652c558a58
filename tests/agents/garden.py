"""Tools that only a model can choose and fill."""

from typing import Literal

from taskyard import Agent

garden = Agent("garden")
READS = {"scope": "garden:read", "risk": "low", "idempotent": True, "text": "model"}


@garden.tool(**READS)
async def seed_count(plant: str, bed_length: float, bed_width: float, spacing: Literal["tight", "wide"] = "tight"):
    """Calculate how many seeds of a plant a garden bed needs, from its length and width in meters."""
    return {"seeds": int(bed_length * bed_width * (20 if spacing == "tight" else 10))}


@garden.tool(**READS)
async def frost_date(town: str):
    """Get the date of the last spring frost in a town."""
    return {"town": town, "date": "April 20"}
