"""Splits a text into requests, orders them, fills their inputs and builds the steps."""
