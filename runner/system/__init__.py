"""Processes, locks, memory, output streams and the user's own code."""
