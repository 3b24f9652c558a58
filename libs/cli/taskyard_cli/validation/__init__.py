"""What `taskyard validate` does with each kind of file."""
