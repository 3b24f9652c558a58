"""HTTP for those who do not speak NATS: REST, A2A, AG-UI, MCP and the console."""
