"""What an operator's commands do: identity, backups, and checks of an install."""
