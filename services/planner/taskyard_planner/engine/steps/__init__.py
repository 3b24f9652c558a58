"""The rules for each kind of step, one module a kind, and what they share."""
