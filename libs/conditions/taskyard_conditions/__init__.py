"""Conditions in CEL: a step's `if`, and the policy's `approve_if`."""

from taskyard_conditions.conditions import check, holds, holds_for_each

__all__ = ["check", "holds", "holds_for_each"]
