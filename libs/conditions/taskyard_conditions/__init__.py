"""Conditions in CEL: a step's `if`, and the policy's `approve_if`."""
