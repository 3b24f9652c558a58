"""Checks files without running a task: each kind for `taskyard validate`, and workflows for `replay --against`."""
