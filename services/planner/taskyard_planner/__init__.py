"""Drives a task: plan, route, observe, revise, answer."""
