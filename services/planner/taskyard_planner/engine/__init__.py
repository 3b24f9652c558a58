"""The planner's rules. A state and an input give facts and commands, with no clock and no I/O."""
