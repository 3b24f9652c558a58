"""HTTP helpers that the routes share: bodies, errors, Server-Sent Events, waiting and rate limits."""
