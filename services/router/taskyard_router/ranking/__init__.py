"""Scores capabilities against a text or an unknown name, and chooses one."""
