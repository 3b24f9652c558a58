"""Web and news search, Wikipedia and GitHub search."""
