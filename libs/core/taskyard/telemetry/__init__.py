"""Spans, logs and metrics, and the masking of secrets in them."""
