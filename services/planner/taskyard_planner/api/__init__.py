"""What callers ask of the planner: asks, and the control verbs."""
