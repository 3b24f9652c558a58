"""One module a command. Each has `main(argv) -> int`, like an entry in the group `taskyard.commands`."""
