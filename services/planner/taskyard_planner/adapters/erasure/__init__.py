"""Erases finished tasks from every store, and sees a request through a crash or an outage."""
