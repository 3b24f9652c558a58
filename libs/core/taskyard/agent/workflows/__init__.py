"""Workflows. Their code calls `flow`, `execution` matches that with the history, and `runner` tells the planner."""
