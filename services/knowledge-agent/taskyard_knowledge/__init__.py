"""Memory, and an operator's documents and tables."""
