"""What callers, services and agents say to each other. No I/O."""
