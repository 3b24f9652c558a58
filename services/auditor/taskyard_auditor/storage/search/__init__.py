"""The index that finds tasks. It is made of plain tables, so that SQLite and PostgreSQL give the same answers."""
