"""Texts that lean on the last task of their thread."""
