"""How the planner reaches everything outside it. `ports.py` lists what the runtime may use."""
