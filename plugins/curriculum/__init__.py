"""Curricula and the sampling of env parameters."""
