"""The embedding model, which the router and knowledge-agent share, and the files of the local language model."""
