"""Turns a capability into ranked tools, and a text into a plan. `planning.plan` is where a text starts."""
