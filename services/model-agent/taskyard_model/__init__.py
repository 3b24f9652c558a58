"""Calls a language model to plan, review and write."""
