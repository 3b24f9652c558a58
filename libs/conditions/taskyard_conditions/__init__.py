"""Conditions in CEL: a step's `if`, and the policy's `approve_if`.

The CEL library parses, and runs the functions, but the walk over the parse tree is ours. Its own evaluator has no limit
on cost, stops at 10,000 items, and calls `"60" == 60` false. The library is too large for the light install, so the
core finds the names that a condition reads without it.
"""

from taskyard_conditions.conditions import check, holds, holds_for_each

__all__ = ["check", "holds", "holds_for_each"]
