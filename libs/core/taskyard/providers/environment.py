"""The variables that set providers up."""

import math
import os
import re
from importlib.metadata import version
from urllib.parse import quote, urlsplit

from taskyard.contract.errors import ToolError


def setting(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def demo_mode() -> bool:
    """Whether `DEMO_MODE` asks for samples in place of providers."""
    return setting("DEMO_MODE").lower() in ("1", "true", "t", "yes", "y", "on")


def api_key(*variables: str) -> str | None:
    """The key in the first of these variables that is set. Demo mode has none."""
    variable = next(filter(setting, variables), None)
    if variable is None or demo_mode():
        return None
    # An HTTP library would quote a header that it cannot send.
    if not re.fullmatch("[!-~]+", setting(variable)):
        raise ToolError("invalid_input", f"{variable} holds a space or a character that no key has. Copy it again.")
    return setting(variable)


def replaced_address(key: str) -> str:
    variable = f"TASKYARD_{key}_URL"
    address = setting(variable).rstrip("/")
    parts = urlsplit(address)
    if address and not (parts.scheme in ("http", "https") and parts.hostname):
        raise ToolError("invalid_input", f"{variable} must be an address such as http://localhost:8080.")
    return address


def longest_cached() -> float:
    """The most seconds for which any output is kept."""
    variable = "TASKYARD_PROVIDER_CACHE_SECONDS"
    if not re.fullmatch(r"(\d+(\.\d+)?)?", setting(variable)):
        raise ToolError("invalid_input", f"{variable} must be a number of seconds. 0 turns the cache off.")
    return float(setting(variable) or math.inf)


def user_agent() -> str:
    contact = setting("TASKYARD_CONTACT") or "self-hosted"
    return f"Taskyard/{version('taskyard')} ({quote(contact, safe=' @:/+;,=?&%')})"
