"""The planner's messages to and from agents."""
