"""Reads English: words, numbers, days, names and clauses. It knows no tool."""
