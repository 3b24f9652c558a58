"""Calculator, weather, time and echo."""
