"""The folder's documents: a reader for each format, the passages that they give, and the library of them all."""
