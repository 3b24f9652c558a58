"""A task's answer for a person, and its tables, charts and exports. Pure."""
