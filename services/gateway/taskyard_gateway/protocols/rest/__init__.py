"""Taskyard's own REST API."""
