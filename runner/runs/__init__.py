"""Launching, finding, resuming and steering a run, and the Python API for that."""
