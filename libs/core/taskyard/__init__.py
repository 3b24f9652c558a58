"""Publish tasks with `Client`, and offer tools with `Agent`.

The names here, `taskyard.providers` and `taskyard.testing` are public. Every other module is internal.
"""

from taskyard.agent.agent import Agent
from taskyard.agent.context import Context
from taskyard.client.client import Client
from taskyard.client.sync_client import SyncClient
from taskyard.contract.errors import TaskyardError, ToolError
from taskyard.contract.result import Result

__all__ = ["Agent", "Client", "Context", "Result", "SyncClient", "TaskyardError", "ToolError"]
