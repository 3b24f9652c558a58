"""Backups of a running mesh, and how one is restored."""
