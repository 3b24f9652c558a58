"""Named plans with typed parameters."""
