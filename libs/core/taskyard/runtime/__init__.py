"""Runs a service: its connection, its health checks, and its stop."""
