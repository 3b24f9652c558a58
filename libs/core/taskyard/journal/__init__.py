"""A task's only state: its events, their fold, and where they are stored."""
