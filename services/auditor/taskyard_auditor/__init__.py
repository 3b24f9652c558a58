"""Keeps every event of the journal, and answers queries on them."""
