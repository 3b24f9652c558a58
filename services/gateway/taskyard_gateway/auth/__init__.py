"""Logging in: which caller a request speaks for."""
