"""Skills: instructions for a model, which model-agent and bridge-agent offer as tools."""
