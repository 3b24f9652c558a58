"""How a task gets its steps: as listed, by rules, from a model, or from the task that it retries."""
