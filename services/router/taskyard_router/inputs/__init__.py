"""The protocol by which a value is read from a text into an input, and the readers that any tool may need."""
