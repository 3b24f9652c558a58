"""Requests to outside data providers, for any agent.

A request ends in one of four ways: data, `no_data`, `rate_limited`, or a failure, which is `unavailable` if it may
pass and `tool_failed` if a retry cannot mend it.
"""

from taskyard.providers.environment import api_key, demo_mode
from taskyard.providers.provider import Provider
from taskyard.providers.reply import Reply
from taskyard.providers.sourced import SAMPLE, Sourced

__all__ = ["SAMPLE", "Provider", "Reply", "Sourced", "api_key", "demo_mode"]
