"""The command as a client of a mesh: reading a task, following it, and asking for the status."""
