"""Runs tasks: feeds inputs to the engine, stores the facts that it decides, and carries out its commands."""
