"""Sends an attempt to its agent, answers what its tool or workflow asks meanwhile, and reads its reply."""
