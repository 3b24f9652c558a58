"""`taskyard run --batch`: a file of tasks, one a line."""
