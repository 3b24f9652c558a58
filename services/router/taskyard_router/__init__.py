"""Turns text or a capability into ranked tools with their inputs."""
