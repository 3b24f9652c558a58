"""The machinery behind `taskyard.Client`."""
