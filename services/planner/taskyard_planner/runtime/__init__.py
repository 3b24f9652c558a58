"""Runs tasks: stores what the engine decides, and carries out its commands."""
