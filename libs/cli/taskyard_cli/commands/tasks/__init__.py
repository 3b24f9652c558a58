"""Commands that send, inspect and steer tasks."""
