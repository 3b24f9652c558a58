"""Other frameworks on the mesh. Each module imports its framework, so this package imports none of them."""
