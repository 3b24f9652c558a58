"""What a planner does with each message that it pulls from the task queue or the wake queue."""
