"""The audit's format: records, the hash chain and its seals, and the lines of an export. No I/O."""
