"""NATS responders and micro services as tools."""
