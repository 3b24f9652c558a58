"""The embedding model, which the router and knowledge-agent share."""
