"""The taskyard command and the local runner."""
