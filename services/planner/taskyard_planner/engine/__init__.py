"""The planner's decisions: (state, what happened) gives (facts, commands), with no clock and no I/O."""
