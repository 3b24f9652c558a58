"""Offers the tools of MCP servers, A2A agents and NATS services."""
