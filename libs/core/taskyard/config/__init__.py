"""Settings, and reading the files that people write."""
