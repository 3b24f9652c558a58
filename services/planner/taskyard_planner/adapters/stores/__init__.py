"""What planners keep outside the journals, and share with each other."""
