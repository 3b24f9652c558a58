"""Offers the tools of MCP servers and A2A agents."""
