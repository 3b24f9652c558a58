"""The taskyard command and the local mesh that it runs."""
