"""The local runner: nats-server and the services, as processes on this machine."""
