"""Applies the policy and signs one token a step."""
