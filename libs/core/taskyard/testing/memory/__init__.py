"""A NATS server in this process, for `testing.mesh` and for the simulation of the planner."""
