"""Background work that planners do for the mesh as a whole. It is harmless if several do it at once."""
