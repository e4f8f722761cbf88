"""Simulators that step all their copies in one call."""
