"""Explorations: from an agent's outputs to the actions that it tries."""
