"""Makes a Python function into a tool: reads its signature, checks its input, and calls it."""
