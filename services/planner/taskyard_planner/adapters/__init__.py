"""The planner's ties to NATS: other services' clients, its stores and queues, spans and metrics."""
