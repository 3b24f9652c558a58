"""How Results, plans and events look. Only a terminal loads rich."""
