"""Where an output's data came from."""

from typing import NotRequired

from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12


class Sourced(TypedDict):
    """What every output made from outside data holds. Only one from the cache has `cached_seconds`, its age."""

    source: str
    sample: NotRequired[bool]
    cached_seconds: NotRequired[int]


SAMPLE: Sourced = {"source": "sample data", "sample": True}
"""Marks an output as a sample. The planner marks the Result and the answer from it."""
