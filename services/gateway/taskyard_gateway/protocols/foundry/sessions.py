"""Foundry's sessions, and the form of the ids that it chooses."""

import hashlib
import os
import re

from taskyard import TaskyardError
from taskyard_gateway.protocols.foundry.ids import ResponseId

SESSION_HEADER = "x-agent-session-id"
_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


def checked_id(name: str, value: str) -> str:
    if not _ID.fullmatch(value):
        raise TaskyardError("invalid_input", f"{name} may have up to 128 letters, digits and any of _ . : -")
    return value


def container_session() -> str:
    """The session for which Foundry started this container, if it did."""
    session = os.environ.get("FOUNDRY_AGENT_SESSION_ID", "").strip()
    return session and checked_id("FOUNDRY_AGENT_SESSION_ID", session)


def session_of(response_id: ResponseId) -> str:
    """Its request's session, or else the container's, or else one that every response of its thread has."""
    thread = ascii(response_id.thread_id or response_id.task_id).encode()
    return response_id.session or container_session() or hashlib.sha256(thread).hexdigest()[:63]
