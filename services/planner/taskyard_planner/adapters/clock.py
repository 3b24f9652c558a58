"""The clock, as the runtime may reach it."""

from taskyard.clock import call_at, monotonic, now, skips

__all__ = ["call_at", "monotonic", "now", "skips"]
