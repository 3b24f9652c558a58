"""A task that a language model plans, round by round. Pure."""
