"""Step tokens, and the keys that sign them."""
