"""The environment variables that configure providers."""

import math
import os
import re
from importlib.metadata import version
from urllib.parse import quote, urlsplit

from pydantic import field_validator

from taskyard.config.environment import EnvironmentSettings
from taskyard.contract.errors import ToolError


class ProviderSettings(EnvironmentSettings):
    provider_cache_seconds: float = math.inf
    """The longest that any output is cached."""
    contact: str = "self-hosted"

    @field_validator("provider_cache_seconds", mode="before")
    @classmethod
    def _is_seconds(cls, text: str) -> str:
        if not re.fullmatch(r"\d+(\.\d+)?", text):
            message = "TASKYARD_PROVIDER_CACHE_SECONDS must be a number of seconds. 0 turns the cache off."
            raise ToolError("invalid_input", message)
        return text

    @property
    def user_agent(self) -> str:
        return f"Taskyard/{version('taskyard')} ({quote(self.contact, safe=' @:/+;,=?&%')})"


def setting(variable: str) -> str:
    """For a variable whose name is not fixed, or that is read on every call."""
    return os.environ.get(variable, "").strip()


def demo_mode() -> bool:
    """Whether `DEMO_MODE` asks for samples in place of providers."""
    return setting("DEMO_MODE").lower() in ("1", "true", "t", "yes", "y", "on")


def api_key(*variables: str) -> str | None:
    """The key in the first of these variables that is set. Demo mode has none."""
    variable = next(filter(setting, variables), None)
    if variable is None or demo_mode():
        return None
    # An HTTP library would put the key in its error, if it could not send it as a header.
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
