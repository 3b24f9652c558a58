"""Run a mesh or call an agent's tools with no NATS, and stand in for a language model."""

from taskyard.testing.local_mesh import Mesh, mesh
from taskyard.testing.scripted_model import ScriptedModel, ToolCall
from taskyard.testing.tools import call_tool, open_agent

__all__ = ["Mesh", "ScriptedModel", "ToolCall", "call_tool", "mesh", "open_agent"]
