"""The Model Context Protocol (MCP), over HTTP and over standard input and output."""
