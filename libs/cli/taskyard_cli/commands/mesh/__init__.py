"""Commands that run, check and measure a mesh."""
