"""The operator's CSV and SQLite files: reading them as tables, and querying those."""
