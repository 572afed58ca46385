"""Agent models in plain Python. A behaviour that is written with operators runs here unchanged."""
