"""Publish tasks with `Client`, and offer tools with `Agent`.

The names here, `taskyard.providers` and `taskyard.testing` are public. Every other module is internal.
"""

from taskyard.client import Client
from taskyard.contract import Result
from taskyard.errors import TaskyardError, ToolError
from taskyard.sdk.agent import Agent
from taskyard.sdk.context import Context
from taskyard.sync_client import SyncClient

__all__ = ["Agent", "Client", "Context", "Result", "SyncClient", "TaskyardError", "ToolError"]
