"""Quotes, ratings, fundamentals, history, company news and exchange rates."""
