"""What planners store so that steps queue: tickets, pauses, and the priorities that agents read."""
