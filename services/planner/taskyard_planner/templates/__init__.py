"""Templates: saved plans, each with a name and typed parameters."""
