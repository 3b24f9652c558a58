"""What callers send to the planner: asks, and the control verbs. A verb is one function in a `*_verbs` module."""
