"""What the auditor adds to the command: `taskyard audit`, and its part of `backup` and `restore`."""
