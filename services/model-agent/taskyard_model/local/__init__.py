"""A small open model that runs in this process, on the CPU."""
