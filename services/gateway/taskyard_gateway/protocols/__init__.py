"""One package a protocol. Each has a `routes.install`, which adds its routes to the application."""
