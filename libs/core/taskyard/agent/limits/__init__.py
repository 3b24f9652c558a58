"""A replica's side of the limits. Planners put steps in order, and these checks hold even if they get it wrong."""
