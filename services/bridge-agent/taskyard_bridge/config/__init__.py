"""The file that TASKYARD_MCP_CONFIG names: any MCP host's own, with our keys under `taskyard`."""
