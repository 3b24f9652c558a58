"""Taking back what a task did: which undos are owed, and stopping the task to run them."""
