"""What a step names and when it ends, and the checks of its fields."""
