"""Conditions in CEL: a step's `if`, and the policy's `approve_if`.

The CEL library parses, and runs the functions, but the walk over the parse tree is ours. Its own evaluator has no limit
on cost, stops at 10,000 items, and calls `"60" == 60` false. The library is too large for the light install, so the
core finds the names that a condition reads without it.

CEL's standard functions are there, with its string extension (less `format`, `reverse` and `quote`), and `math.abs`,
`ceil`, `floor`, `round`, `trunc`, `sign`, `sqrt`, `greatest` and `least`.

JSON numbers are doubles, so that no division rounds, but an integer that is too large for a double stays exact up to 64
bits. Comparing two types, as in `"60" == 60`, is an error, though anything may be compared with `null`.

A condition has at most 2,000 characters, nested 32 deep. It may take 2,000,000 operations, which a loop's items share.
"""

from taskyard_conditions.conditions import check, holds, holds_for_each

__all__ = ["check", "holds", "holds_for_each"]
