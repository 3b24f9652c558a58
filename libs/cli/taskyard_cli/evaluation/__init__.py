"""`taskyard eval`: labelled tasks, run through a mesh and scored."""
