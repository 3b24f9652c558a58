"""The planner's spans and metrics, both made from facts as they are stored."""
