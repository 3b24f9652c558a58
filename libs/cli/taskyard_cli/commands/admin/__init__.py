"""Commands for the operator of a mesh: credentials, keys and backups."""
