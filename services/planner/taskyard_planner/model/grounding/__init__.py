"""Holds a model's reading of a request against the request's own words."""
