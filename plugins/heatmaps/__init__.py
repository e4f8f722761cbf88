"""Heatmaps over grid worlds."""
