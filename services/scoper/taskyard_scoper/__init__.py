"""Applies the policy and signs a token for each attempt at a step."""
