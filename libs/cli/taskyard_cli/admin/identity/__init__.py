"""Who may connect to a secure mesh, and what NATS lets each of them do."""
