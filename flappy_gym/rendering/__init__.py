"""Rasterizing scenes, and showing frames in a window."""
