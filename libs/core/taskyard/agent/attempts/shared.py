"""What the attempts in one replica share."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from taskyard.agent.limits.gate import Gate
from taskyard.agent.tools.tool import Tool
from taskyard.bus.queue import Queue
from taskyard.runtime.service import Node
from taskyard.security import tokens


@dataclass
class Shared:
    node: Node
    tools: Mapping[str, Tool]
    keys: tokens.PublicKeys
    queue: Queue
    gate: Gate
    quarantine: asyncio.Lock
    """Held by the one step that is running under suspicion of crashing its workers."""
    state: Any = None
    """What the agent's lifespan yielded."""
