"""Reads values out of English: numbers, sums, days, currencies, places and names. It knows no tool."""
