"""The machinery behind `taskyard.Agent`."""
