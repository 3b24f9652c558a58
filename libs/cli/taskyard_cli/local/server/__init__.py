"""The nats-server of a local mesh: fetching it, configuring it and keeping it working."""
