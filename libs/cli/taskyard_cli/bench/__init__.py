"""What `taskyard bench` measures. A scenario is a coroutine function from a `Bench` to its figures."""
