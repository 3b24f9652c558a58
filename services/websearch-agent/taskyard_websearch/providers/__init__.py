"""Where search results come from: a module for each provider, and the samples of demo mode."""
