"""The operator's CSV, Excel and SQLite files: reading them as tables, and querying those."""
