"""Publish tasks with `Client`, and offer tools with `Agent`.

The names here, `taskyard.providers`, `taskyard.testing` and `taskyard.integrations.pydantic_ai` are public. Every other
module is internal.
"""

from taskyard.agent.agent import Agent
from taskyard.agent.context import Context
from taskyard.agent.store import Store
from taskyard.agent.tools.tool import Tool
from taskyard.agent.workflows.flow import Flow
from taskyard.client.client import Client
from taskyard.client.replies import CapabilityInfo, History, MeshInfo, TemplateInfo, ToolInfo
from taskyard.client.sync_client import SyncClient
from taskyard.contract.errors import ErrorCode, TaskyardError, ToolError
from taskyard.contract.events import Event
from taskyard.contract.manifest import Skill
from taskyard.contract.messages.erasure import Erasure
from taskyard.contract.messages.schedules import Schedule
from taskyard.contract.result import Result, Selection, SignalReceipt, Status, TaskOutcome, TaskPage, TaskSummary

__all__ = [
    "Agent",
    "CapabilityInfo",
    "Client",
    "Context",
    "Erasure",
    "ErrorCode",
    "Event",
    "Flow",
    "History",
    "MeshInfo",
    "Result",
    "Schedule",
    "Selection",
    "SignalReceipt",
    "Skill",
    "Status",
    "Store",
    "SyncClient",
    "TaskOutcome",
    "TaskPage",
    "TaskSummary",
    "TaskyardError",
    "TemplateInfo",
    "Tool",
    "ToolError",
    "ToolInfo",
]
