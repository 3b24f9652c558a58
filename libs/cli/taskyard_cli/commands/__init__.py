"""One module a command, in three groups. Each has `main(argv) -> int`, like an entry point in `taskyard.commands`."""
