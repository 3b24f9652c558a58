"""Workflows, with no I/O. Their code calls `flow`, and `execution` matches that with the history."""
