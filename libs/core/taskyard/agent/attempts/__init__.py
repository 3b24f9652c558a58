"""An agent's side of one attempt. `handler` takes it from its delivery to its reply."""
