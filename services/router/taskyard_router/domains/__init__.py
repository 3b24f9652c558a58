"""What the router knows of tickers, currencies, arithmetic and units, with the readers of such inputs."""
