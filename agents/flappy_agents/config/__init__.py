"""The settings of a run, their presets, and the registry of algorithms."""
