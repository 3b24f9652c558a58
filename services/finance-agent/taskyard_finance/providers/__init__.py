"""Where market data comes from: a module or a few for each provider, and the samples of demo mode."""
